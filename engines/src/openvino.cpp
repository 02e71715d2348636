#include <algorithm>
#include <cmath>
#include <openvino/openvino.hpp>

#include "backend.hpp"
#include "machine.hpp"

namespace tpcnet {
namespace {

// About 22 GB in FP32. Past it the system would sooner kill the program than refuse the memory.
constexpr long long kMostPixels = 4096LL * 4096;
constexpr long long kBytesPerPixel = 1300, kBytesPerPixelInBf16 = 700;

long long padded(long long side) { return (side + 7) / 8 * 8; }

// Calls `visit` with each byte of `image`, and its place in padded planes of red, green and blue.
template <typename Byte, typename Visit>
void for_each_level(View<Byte> image, Visit visit) {
  const std::size_t height = padded(image.height), width = padded(image.width);
  for (int plane = 0; plane < 3; ++plane) {
    const int channel = image.order == Order::rgb ? plane : 2 - plane;
    for (int row = 0; row < image.height; ++row) {
      Byte* levels = image.data + row * image.stride + channel;
      for (int column = 0; column < image.width; ++column) {
        visit(levels[3 * std::size_t(column)], (plane * height + row) * width + column);
      }
    }
  }
}

void write_input(Input input, ov::Tensor tensor) {
  if (tensor.get_element_type() == ov::element::u8) {
    return copy_on_host(input, packed(tensor.data<std::uint8_t>(), input.height, input.width));
  }
  float* planes = tensor.data<float>();
  std::fill_n(planes, tensor.get_size(), 0.f);
  for_each_level(input, [=](std::uint8_t level, std::size_t at) { planes[at] = level / 255.f; });
}

void read_output(ov::Tensor tensor, Output output) {
  if (tensor.get_element_type() == ov::element::u8) {
    const std::uint8_t* result = tensor.data<std::uint8_t>();
    return copy_on_host(packed(result, output.height, output.width), output);
  }
  const float* planes = tensor.data<float>();
  for_each_level(output, [=](std::uint8_t& level, std::size_t at) {
    level = std::uint8_t(std::lrint(std::min(255.f, std::max(0.f, 255 * planes[at]))));
  });
}

class OpenVino final : public Backend {
 public:
  OpenVino(const std::filesystem::path& path, const Options& options)
      : path_(path.string()), options_(options) {
    if (options_.threads <= 0) options_.threads = cpu_quota().value_or(0);
    try {
      model_ = core_.read_model(path_);
    } catch (const std::exception& error) {
      throw Error(path_ + " is truncated or is not ONNX; export it again. " + error.what());
    }
    if (model_->inputs().size() != 1 || model_->outputs().size() != 1 ||
        !model_->input().get_names().count("image") ||
        model_->input().get_partial_shape().rank() != 4) {
      throw Error(path_ + " is not a graph of tpcnet's; make one with: tpcnet export");
    }
    takes_bytes_ = model_->input().get_element_type() == ov::element::u8;
    const auto native = core_.get_property("CPU", ov::device::capabilities);
    if (options.bf16 && std::count(native.begin(), native.end(), "BF16") == 0) {
      throw Error("this CPU has no BF16; leave Options::bf16 off");
    }
  }

  std::string name() const override { return "OpenVINO on the CPU"; }

  void enhance(Input input, Output output) override {
    const int height = input.height, width = input.width;
    try {
      prepare(height, width);
      write_input(input, request_.get_input_tensor());
      request_.infer();
      read_output(request_.get_output_tensor(), output);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw Error("OpenVINO failed on " + size_text(height, width) +
                  " pixels; if memory ran out, scale the image down. " + error.what());
    }
  }

 private:
  // Compiling for one size takes under a second, and runs 1.6 times as fast.
  void prepare(int height, int width) {
    const ov::Shape shape =
        takes_bytes_ ? ov::Shape{1, std::size_t(height), std::size_t(width), 3}
                     : ov::Shape{1, 3, std::size_t(padded(height)), std::size_t(padded(width))};
    if (shape == shape_) return;
    if (const auto own = model_->input().get_partial_shape(); !own.compatible(shape)) {
      const int rows = takes_bytes_ ? 1 : 2;
      throw Error(path_ + " is fixed at " +
                  size_text(own[rows].get_length(), own[rows + 1].get_length()) +
                  ", and was given " + size_text(height, width) + "; export it without --size");
    }
    if (padded(height) * padded(width) > kMostPixels) {
      throw Error(size_text(height, width) +
                  " is over the limit of 16.7 megapixels; use tpcnet in Python, which tiles");
    }
    shape_ = {};
    request_ = {};
    // The extra row and column are for edges, which thin images feel.
    const long long needed = (padded(height) + 1) * (padded(width) + 1) *
                             (options_.bf16 ? kBytesPerPixelInBf16 : kBytesPerPixel);
    if (needed > free_memory().value_or(needed)) throw Error(size_text(height, width) + kOverMemory);
    const auto sized = model_->clone();
    sized->reshape(shape);
    const auto precision = options_.bf16 ? ov::element::bf16 : ov::element::f32;
    request_ = core_
                   .compile_model(sized, "CPU", ov::hint::inference_precision(precision),
                                  ov::hint::performance_mode(ov::hint::PerformanceMode::LATENCY),
                                  ov::inference_num_threads(options_.threads),
                                  ov::hint::enable_cpu_pinning(false))
                   .create_infer_request();
    shape_ = shape;
  }

  std::string path_;
  Options options_;
  bool takes_bytes_ = false;
  ov::Core core_;
  std::shared_ptr<ov::Model> model_;
  ov::InferRequest request_;
  ov::Shape shape_;
};

}  // namespace

std::unique_ptr<Backend> open_graph(const std::filesystem::path& path, const Options& options) {
  return std::make_unique<OpenVino>(path, options);
}

}  // namespace tpcnet
