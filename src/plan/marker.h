#pragma once

#include <string>

namespace quench {

// Named ranges of time, for a profiler outside the process. They nest on each thread.
struct Marker {
  int (*push)(const char* name) = nullptr;
  int (*pop)() = nullptr;
};

// Without a marker, it does not even make the name.
class MarkedRange {
 public:
  template <class Name>
  MarkedRange(const Marker* marker, const Name& name) : marker_(marker) {
    if (marker != nullptr) marker->push(std::string(name()).c_str());
  }
  MarkedRange(const MarkedRange&) = delete;
  MarkedRange& operator=(const MarkedRange&) = delete;
  ~MarkedRange() {
    if (marker_ != nullptr) marker_->pop();
  }

 private:
  const Marker* marker_;
};

}  // namespace quench
