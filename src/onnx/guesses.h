// Choices that only the rest of a graph can prove wrong, such as which branch's rank it expects.
#pragma once

#include <optional>
#include <vector>

#include "quench/error.h"

namespace quench::onnx {

class Guesses {
 public:
  // Whether to take the less likely of two ways.
  bool next(std::string subject) {
    if (asked_ == 0) first_subject_ = std::move(subject);
    if (asked_ == answers_.size()) answers_.push_back(false);
    return answers_[asked_++];
  }

  size_t count() const { return asked_; }
  const std::string& first_subject() const { return first_subject_; }

  // Calls `attempt` with other answers, the latest changed first, until it does not fail. If it
  // always does, the error is the first attempt's.
  template <class Attempt>
  static auto search(const Attempt& attempt) {
    constexpr int kMostAttempts = 32;
    Guesses guesses;
    std::optional<Error> first_error;
    for (int attempts = 1;; ++attempts) {
      try {
        return attempt(guesses);
      } catch (const Error& error) {
        if (!first_error) first_error = error;
        if (attempts == kMostAttempts || !guesses.change_latest()) throw Error(*first_error);
      }
    }
  }

  // For an attempt that starts again with the same answers.
  void rewind() { asked_ = 0; }

 private:
  bool change_latest() {
    answers_.resize(asked_);
    while (!answers_.empty() && answers_.back()) answers_.pop_back();
    if (!answers_.empty()) answers_.back() = true;
    rewind();
    return !answers_.empty();
  }

  std::vector<bool> answers_;
  size_t asked_ = 0;
  std::string first_subject_;
};

}  // namespace quench::onnx
