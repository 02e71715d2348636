// A stand-in for TensorRT's runtime, and with -DTRT_MAJOR_RTX for TensorRT-RTX's.
// Its engines serve up to 4x8 and 8x4, and add 1 to each byte. A plan is one word: `bytes`,
// `floats`, or `allocating` for one that cannot be captured.
#pragma once

#include <set>
#include <string>

#include "cuda_runtime_api.h"

#define NV_TENSORRT_MAJOR 1
#define NV_TENSORRT_MINOR 0

namespace simulated {

inline std::set<const void*> alive;
inline int compilations = 0;

struct Tracked {
  Tracked() { alive.insert(this); }
  ~Tracked() { alive.erase(this); }
};

}  // namespace simulated

namespace nvinfer1 {

enum class DataType { kFLOAT, kUINT8 };
enum class OptProfileSelector { kMIN, kMAX };
enum class ExecutionContextAllocationStrategy { kSTATIC, kUSER_MANAGED };
enum class DynamicShapesKernelSpecializationStrategy { kLAZY, kEAGER };

struct Dims4 {
  std::int64_t d[4];
};
inline constexpr Dims4 kLargest[] = {{1, 4, 8, 3}, {1, 8, 4, 3}};

struct ILogger {
  enum class Severity { kERROR };
  virtual void log(Severity, const char*) noexcept = 0;
};

struct IRuntimeCache : simulated::Tracked {
  mutable std::set<std::pair<int, int>> sizes;
};

struct IRuntimeConfig : simulated::Tracked {
  void setExecutionContextAllocationStrategy(ExecutionContextAllocationStrategy to) { memory = to; }
  void setDynamicShapesKernelSpecializationStrategy(DynamicShapesKernelSpecializationStrategy to) {
    is_eager = to == DynamicShapesKernelSpecializationStrategy::kEAGER;
  }
  IRuntimeCache* createRuntimeCache() const { return new IRuntimeCache; }
  bool setRuntimeCache(const IRuntimeCache& to) { return (cache = &to); }

  ExecutionContextAllocationStrategy memory{};
  bool is_eager = false;
  const IRuntimeCache* cache = nullptr;
};

class IExecutionContext {
 public:
  IExecutionContext(const void* engine, IRuntimeConfig* config, bool allocates)
      : engine_(engine), config_(config), allocates_(allocates) {}
  ~IExecutionContext() { require_what_it_was_made_from(); }

  bool setOptimizationProfileAsync(int profile, cudaStream_t) { return (profile_ = profile) < 2; }
  bool setInputShape(const char*, Dims4 shape) {
    size_ = {shape.d[1], shape.d[2]};
    return shape.d[1] <= kLargest[profile_].d[1] && shape.d[2] <= kLargest[profile_].d[2];
  }
  std::size_t updateDeviceMemorySizeForShapes() { return 600 * size_.first * size_.second; }
  void setDeviceMemoryV2(void* memory, std::int64_t) { workspace_ = memory; }
  void setTensorAddress(const char* name, void* address) {
    (name == std::string("image") ? input_ : output_) = static_cast<std::uint8_t*>(address);
  }
#ifdef TRT_MAJOR_RTX
  bool isStreamCapturable(cudaStream_t) const { return !allocates_; }
#endif

  bool enqueueV3(cudaStream_t stream) {
    require_what_it_was_made_from();
    const bool is_captured = stream && stream->capture;
#ifdef TRT_MAJOR_RTX
    simulated::require(!is_captured || !allocates_, "this engine must not run under capture");
    simulated::require(!is_captured || (config_ && config_->is_eager),
                       "the capture holds the fallback kernels");
    const IRuntimeCache& kernels = config_ && config_->cache ? *config_->cache : own_kernels_;
    simulated::compilations += kernels.sizes.insert(size_).second;
#endif
    const auto work = [this] {
      simulated::require(simulated::blocks.at(workspace_).place.device == simulated::device,
                         "the engine is on another GPU");
      for (int at = 0; at < 3 * size_.first * size_.second; ++at) output_[at] = input_[at] + 1;
    };
    if (is_captured) {
      stream->capture->work = work;
    } else {
      work();
    }
    return true;
  }

 private:
  void require_what_it_was_made_from() const {
    using simulated::alive, simulated::require;
    require(alive.count(engine_), "a context outlives its engine");
    require(!config_ || alive.count(config_), "a context outlives its runtime config");
    require(!config_ || !config_->cache || alive.count(config_->cache),
            "a context outlives its runtime cache");
  }

  const void* engine_;
  IRuntimeConfig* config_;
  [[maybe_unused]] bool allocates_;
  IRuntimeCache own_kernels_;
  int profile_ = 0;
  std::pair<int, int> size_;
  void* workspace_ = nullptr;
  std::uint8_t *input_ = nullptr, *output_ = nullptr;
};

struct ICudaEngine : simulated::Tracked {
  DataType getTensorDataType(const char*) const {
    return plan == "floats" ? DataType::kFLOAT : DataType::kUINT8;
  }
  int getNbOptimizationProfiles() const { return 2; }
  Dims4 getProfileShape(const char*, int profile, OptProfileSelector bound) const {
    return bound == OptProfileSelector::kMIN ? Dims4{1, 1, 1, 3} : kLargest[profile];
  }
  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy memory,
                                            IRuntimeConfig* config = nullptr) {
    simulated::require(memory == ExecutionContextAllocationStrategy::kUSER_MANAGED,
                       "a context takes the memory of the largest profile");
    return new IExecutionContext(this, config, plan == "allocating");
  }
#ifdef TRT_MAJOR_RTX
  IRuntimeConfig* createRuntimeConfig() { return new IRuntimeConfig; }
  IExecutionContext* createExecutionContext(IRuntimeConfig* config) {
    return createExecutionContext(config->memory, config);
  }
#endif

  std::string plan;
};

struct IRuntime {
  ICudaEngine* deserializeCudaEngine(const char* plan, std::size_t size) {
    const std::string word(plan, size);
    if (word != "bytes" && word != "floats" && word != "allocating") return nullptr;
    auto* engine = new ICudaEngine;
    engine->plan = word;
    return engine;
  }
};

inline IRuntime* createInferRuntime(ILogger&) {
  simulated::require(simulated::driver >= CUDART_VERSION, "this may return a wild pointer");
  return new IRuntime;
}

}  // namespace nvinfer1
