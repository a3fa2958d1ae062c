// A GPU, its memory and its queues of work. Copies of these objects share what they refer to, and
// keep the device's context alive. Any thread may use them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "cuda/gpu.h"
#include "cuda/libraries/driver.h"

namespace quench::cuda {

// Uses the primary context, and so shares memory and streams with other libraries in the process.
class Device {
 public:
  // With `as_architecture`, gpu() has no more than a typical GPU of that kind.
  explicit Device(int ordinal = 0, int as_architecture = 0);

  static int count();

  // What to compile for, whatever gpu() says.
  int architecture() const { return architecture_; }
  size_t cache_bytes() const { return cache_bytes_; }
  size_t memory_bytes() const;
  const std::string& name() const { return name_; }
  const Gpu& gpu() const { return gpu_; }

  // While it lives, the calling thread's driver calls go to this device.
  class Scope {
   public:
    explicit Scope(const Device& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();
  };

  // Calls `destroy` on the handle, in this device's context, when the last copy has gone.
  std::shared_ptr<void> own(Handle handle, std::function<void(Handle)> destroy) const;

 private:
  std::shared_ptr<void> context_;
  std::string name_;
  Gpu gpu_;
  int architecture_ = 0;
  size_t cache_bytes_ = 0;
};

// Uninitialized device memory, on a 256-byte boundary.
class Buffer {
 public:
  Buffer(const Device& device, size_t bytes);

  Address address() const { return address_; }
  size_t bytes() const { return bytes_; }

 private:
  Address address_ = 0;
  size_t bytes_;
  std::shared_ptr<void> owner_;
};

// Host memory that the GPU can use at the same address.
std::shared_ptr<std::byte> allocate_pinned(const Device& device, size_t bytes);

// Work runs in the order in which it was put in, and the calls return before it has.
class Stream {
 public:
  explicit Stream(const Device& device);
  // Another library's stream, which must outlive this.
  Stream(Device device, Handle borrowed);

  const Device& device() const { return device_; }
  Handle handle() const { return handle_.get(); }

  // Unless the host's memory is pinned, these two have finished with it when they return.
  void upload(Address to, std::span<const std::byte> from) const;
  void download(std::span<std::byte> to, Address from) const;
  void copy(Address to, Address from, size_t bytes) const;
  void copy_runs(const RunCopy& copy) const;
  void fill(Address to, std::byte value, size_t bytes) const;

  // Also where a fault in any earlier work is reported.
  void synchronize() const;

 private:
  Device device_;
  std::shared_ptr<void> handle_;
};

// A point in a stream's work.
class Event {
 public:
  // Marks the end of the work that is in the stream now.
  explicit Event(const Stream& stream);

  // Moves it to the end of that stream's work.
  void mark(const Stream& stream) const;
  // Makes that stream's later work wait for it.
  void hold_back(const Stream& stream) const;

  // Waits for this event.
  double seconds_since(const Event& start) const;

 private:
  Device device_;
  std::shared_ptr<void> handle_;
};

// Work that is recorded once, and then costs one launch. The memory and kernels that it uses must
// outlive it.
class LaunchGraph {
 public:
  // Records, rather than runs, what `enqueue` puts in the stream.
  LaunchGraph(const Stream& stream, const std::function<void()>& enqueue);

  void launch(const Stream& stream) const;

 private:
  std::shared_ptr<void> executable_;
};

}  // namespace quench::cuda
