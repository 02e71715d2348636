#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>

#include <fstream>
#include <iterator>
#include <mutex>
#include <utility>

#include "backend.hpp"

namespace tpcnet {
namespace {

constexpr const char* kInput = "image";
constexpr const char* kOutput = "enhanced";
constexpr auto kOwnMemory = nvinfer1::ExecutionContextAllocationStrategy::kUSER_MANAGED;
const std::string kNoMemory =
    "the GPU has too little free memory; stop other programs on it, or scale the image down";
#ifdef TRT_MAJOR_RTX
const std::string kLibrary = "TensorRT-RTX ";
#else
const std::string kLibrary = "TensorRT ";
#endif

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that it does not surface again in the caller's own checks
  if (status == cudaErrorMemoryAllocation) throw Error(kNoMemory);
  throw Error(std::string("CUDA failed: ") + cudaGetErrorString(status) + "; see nvidia-smi");
}

template <auto destroy>
struct Destroy {
  template <typename T>
  void operator()(T* handle) const {
    destroy(handle);
  }
};
using DeviceBytes = std::unique_ptr<std::uint8_t, Destroy<cudaFree>>;
using PinnedBytes = std::unique_ptr<std::uint8_t, Destroy<cudaFreeHost>>;
using Stream = std::unique_ptr<CUstream_st, Destroy<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Destroy<cudaEventDestroy>>;
using Graph = std::unique_ptr<CUgraph_st, Destroy<cudaGraphDestroy>>;
using GraphLaunch = std::unique_ptr<CUgraphExec_st, Destroy<cudaGraphExecDestroy>>;

// CUDA hands out its objects through the first argument.
template <typename Owner, typename Raw, typename... Parameters, typename... Arguments>
Owner make(cudaError_t (*create)(Raw**, Parameters...), Arguments... arguments) {
  Raw* raw = nullptr;
  check(create(&raw, arguments...));
  return Owner(static_cast<typename Owner::pointer>(raw));
}

// TensorRT keeps the first logger that it is given, so there is one for the process.
class Logger final : public nvinfer1::ILogger {
 public:
  static Logger& instance() {
    static Logger logger;
    return logger;
  }
  void log(Severity severity, const char* message) noexcept override {
    const std::lock_guard lock(turn_);
    if (severity <= Severity::kERROR) errors_ += std::string(" ") + message;
  }
  Error failure(const std::string& what) {
    const std::lock_guard lock(turn_);
    const std::string causes = std::exchange(errors_, {});
    const bool memory = causes.find("OutOfMemory") != std::string::npos ||
                        causes.find("out of memory") != std::string::npos;
    return Error((memory ? kNoMemory : what) + ". TensorRT says:" + causes);
  }

 private:
  std::mutex turn_;
  std::string errors_;
};

// Makes an engine's GPU current on the calling thread, and puts the caller's back.
class OnGpu {
 public:
  explicit OnGpu(int gpu) : gpu_(gpu) {
    check(cudaGetDevice(&before_));
    if (before_ != gpu_) check(cudaSetDevice(gpu_));
  }
  OnGpu(const OnGpu&) = delete;
  ~OnGpu() {
    if (before_ != gpu_) cudaSetDevice(before_);
  }

 private:
  int gpu_, before_ = 0;
};

void require_gpu() {
  int count = 0, driver = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count) return;
  cudaGetLastError();
  cudaDriverGetVersion(&driver);  // 0 without a driver, which gives the same status as an old one
  if (status == cudaErrorInsufficientDriver && driver) {
    throw Error("this tpcnet was built for CUDA " + std::to_string(CUDART_VERSION / 1000) +
                ", and the NVIDIA driver runs CUDA " + std::to_string(driver / 1000) +
                " at most; update the driver, or build tpcnet with that CUDA's toolkit and TensorRT");
  }
  throw Error(std::string("no GPU: ") + cudaGetErrorString(status) +
              "; install an NVIDIA driver, or open the .onnx graph to run on the CPU");
}

class TensorRt final : public Backend {
 public:
  explicit TensorRt(const std::filesystem::path& path) : path_(path.string()) {
    require_gpu();  // without a driver, createInferRuntime may return a wild pointer
    check(cudaGetDevice(&gpu_));
    std::ifstream file(path, std::ios::binary);
    if (!file) throw Error("cannot read " + path_ + "; check its permissions");
    const std::string plan(std::istreambuf_iterator<char>(file), {});
    runtime_.reset(nvinfer1::createInferRuntime(Logger::instance()));
    if (!runtime_) throw Logger::instance().failure("TensorRT did not start; update the driver");
    engine_.reset(runtime_->deserializeCudaEngine(plan.data(), plan.size()));
    if (!engine_) {
      throw Logger::instance().failure(
          path_ + " is truncated, or is for another TensorRT version or GPU than this program's " +
          name() + "; build it again here with: tpcnet build GRAPH.onnx -o " + path_);
    }
    if (engine_->getTensorDataType(kInput) != nvinfer1::DataType::kUINT8) {
      throw Error(path_ + " does not take uint8 images; build it without --keep-interface, and " +
                  "for one size give --size to tpcnet build, not to tpcnet export");
    }
    configure();
    stream_ = make<Stream>(cudaStreamCreateWithFlags, cudaStreamNonBlocking);
    idle_ = make<Event>(cudaEventCreateWithFlags, cudaEventDisableTiming);
  }

  ~TensorRt() override { cudaEventSynchronize(idle_.get()); }

  std::string name() const override {
    return kLibrary + std::to_string(NV_TENSORRT_MAJOR) + "." +
           std::to_string(NV_TENSORRT_MINOR) + " on GPU " + std::to_string(gpu_);
  }

  void enhance(Input input, Output output) override {
    const OnGpu current(gpu_);
    Sized& sized = prepare(input.height, input.width);
    std::uint8_t* pinned = sized.pinned.get();
    cudaStream_t stream = stream_.get();
    copy_on_host(input, packed(pinned, input.height, input.width));
    check(cudaStreamWaitEvent(stream, idle_.get(), 0));
    check(cudaMemcpyAsync(sized.input.get(), pinned, sized.bytes, cudaMemcpyHostToDevice, stream));
    launch(sized, stream);
    check(cudaMemcpyAsync(pinned, sized.output.get(), sized.bytes, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    copy_on_host(packed<const std::uint8_t>(pinned, input.height, input.width), output);
  }

  void enhance_on_device(Input input, Output output, void* caller) override {
    const OnGpu current(gpu_);
    check_reachable(input.data, "input");
    check_reachable(output.data, "output");
    Sized& sized = prepare(input.height, input.width);
    const auto stream = static_cast<cudaStream_t>(caller);
    check(cudaStreamWaitEvent(stream, idle_.get(), 0));  // the last call's stream may be another
    copy_on_device(input, packed(sized.input.get(), input.height, input.width), stream);
    launch(sized, stream);
    copy_on_device(packed<const std::uint8_t>(sized.output.get(), input.height, input.width),
                   output, stream);
    check(cudaGetLastError());
    check(cudaEventRecord(idle_.get(), stream));
  }

 private:
  struct Sized {
    int height = 0, width = 0;
    std::size_t bytes = 0;
    DeviceBytes input, output, workspace;
    PinnedBytes pinned;
    std::unique_ptr<nvinfer1::IExecutionContext> context;
    GraphLaunch graph;  // empty where the engine cannot be captured
  };

#ifdef TRT_MAJOR_RTX
  void configure() {
    config_.reset(engine_->createRuntimeConfig());
    if (!config_) throw Logger::instance().failure("cannot set up " + path_ + "; build it again");
    config_->setExecutionContextAllocationStrategy(kOwnMemory);
    // By default it starts on slow general kernels, and a capture would keep those.
    config_->setDynamicShapesKernelSpecializationStrategy(
        nvinfer1::DynamicShapesKernelSpecializationStrategy::kEAGER);
    kernels_.reset(config_->createRuntimeCache());  // so that each size is compiled only once
    if (kernels_) config_->setRuntimeCache(*kernels_);
  }
  nvinfer1::IExecutionContext* new_context() {
    return engine_->createExecutionContext(config_.get());
  }
#else
  void configure() {}
  nvinfer1::IExecutionContext* new_context() { return engine_->createExecutionContext(kOwnMemory); }
#endif

  // A kernel that touches memory it cannot reach ends all work in the program's CUDA context.
  void check_reachable(const void* data, const std::string& name) const {
    cudaPointerAttributes memory{};
    check(cudaPointerGetAttributes(&memory, data));
    if (memory.type == cudaMemoryTypeUnregistered) {
      throw Error("the " + name + " is in host memory; call enhance() for that");
    }
    if (memory.type == cudaMemoryTypeDevice && memory.device != gpu_) {
      throw Error("the " + name + " is on GPU " + std::to_string(memory.device) +
                  ", and this Enhancer works on GPU " + std::to_string(gpu_) +
                  "; make an Enhancer while that GPU is current");
    }
  }

  // The first that serves this size.
  int profile_for(int height, int width) const {
    using Bound = nvinfer1::OptProfileSelector;
    std::string served;
    for (int profile = 0; profile < engine_->getNbOptimizationProfiles(); ++profile) {
      const auto low = engine_->getProfileShape(kInput, profile, Bound::kMIN);
      const auto high = engine_->getProfileShape(kInput, profile, Bound::kMAX);
      if (height >= low.d[1] && width >= low.d[2] && height <= high.d[1] && width <= high.d[2]) {
        return profile;
      }
      served += (profile ? " and " : "") + size_text(low.d[1], low.d[2]) + " to " +
                size_text(high.d[1], high.d[2]);
    }
    throw Error(path_ + " serves " + served + ", and was given " + size_text(height, width) +
                "; build it again with other --min-size and --max-size");
  }

  Sized& prepare(int height, int width) {
    if (sized_ && sized_->height == height && sized_->width == width) return *sized_;
    const int profile = profile_for(height, width);
    check(cudaEventSynchronize(idle_.get()));
    sized_.reset();

    auto sized = std::make_unique<Sized>();
    sized->height = height;
    sized->width = width;
    sized->bytes = 3 * std::size_t(height) * std::size_t(width);
    sized->context.reset(new_context());
    auto* context = sized->context.get();
    const bool is_set = context &&
                        (!profile || context->setOptimizationProfileAsync(profile, stream_.get())) &&
                        context->setInputShape(kInput, nvinfer1::Dims4{1, height, width, 3});
    const std::size_t workspace = is_set ? context->updateDeviceMemorySizeForShapes() : 0;
    if (!workspace) throw Logger::instance().failure("cannot set up " + path_ + "; build it again");
    sized->workspace = make<DeviceBytes, void>(cudaMalloc, workspace);
    sized->input = make<DeviceBytes, void>(cudaMalloc, sized->bytes);
    sized->output = make<DeviceBytes, void>(cudaMalloc, sized->bytes);
    sized->pinned = make<PinnedBytes, void>(cudaMallocHost, sized->bytes);
    context->setDeviceMemoryV2(sized->workspace.get(), static_cast<std::int64_t>(workspace));
    context->setTensorAddress(kInput, sized->input.get());
    context->setTensorAddress(kOutput, sized->output.get());
    capture(*sized);
    sized_ = std::move(sized);
    return *sized_;
  }

  // At small sizes, launching the kernels one by one costs more than running them.
  void capture(Sized& sized) {
    cudaStream_t stream = stream_.get();
    launch(sized, stream);  // the first run sets things up, which a capture does not allow
    check(cudaStreamSynchronize(stream));
#ifdef TRT_MAJOR_RTX
    if (!sized.context->isStreamCapturable(stream)) return;
#endif
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    const bool enqueued = sized.context->enqueueV3(stream);
    cudaGraph_t raw = nullptr;
    const bool captured = cudaStreamEndCapture(stream, &raw) == cudaSuccess;
    const Graph graph(raw);
    cudaGetLastError();
    if (enqueued && captured) sized.graph = make<GraphLaunch>(cudaGraphInstantiateWithFlags, raw, 0);
  }

  void launch(Sized& sized, cudaStream_t stream) {
    if (sized.graph) {
      check(cudaGraphLaunch(sized.graph.get(), stream));
    } else if (!sized.context->enqueueV3(stream)) {
      throw Logger::instance().failure("cannot run " + path_ + "; build it again");
    }
  }

  std::string path_;
  int gpu_ = 0;
  std::unique_ptr<nvinfer1::IRuntime> runtime_;
  std::unique_ptr<nvinfer1::ICudaEngine> engine_;
#ifdef TRT_MAJOR_RTX
  // A context only points to these, so they are declared before it and outlive it.
  std::unique_ptr<nvinfer1::IRuntimeCache> kernels_;
  std::unique_ptr<nvinfer1::IRuntimeConfig> config_;
#endif
  Stream stream_;
  Event idle_;
  std::unique_ptr<Sized> sized_;
};

}  // namespace

std::unique_ptr<Backend> open_engine(const std::filesystem::path& path) {
  return std::make_unique<TensorRt>(path);
}

}  // namespace tpcnet
