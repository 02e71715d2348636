// consumer MODEL HEIGHT WIDTH [OTHER]: uses the library in each way it offers, and some wrong ones.
#include <algorithm>
#include <iostream>
#include <thread>
#include <tpcnet/tpcnet.hpp>
#include <type_traits>
#include <vector>

using Bytes = std::vector<std::uint8_t>;
static_assert(!std::is_copy_constructible_v<tpcnet::Enhancer>);

template <typename Call>
void report(const char* name, Call call) {
  try {
    call();
    std::cout << name << ": no error\n";
  } catch (const tpcnet::Error& error) {
    std::cout << name << ": " << error.what() << "\n";
  }
}

int main(int count, char** arguments) {
  const int height = std::stoi(arguments[2]), width = std::stoi(arguments[3]);
  tpcnet::Enhancer first(arguments[1]);
  tpcnet::Enhancer enhancer = std::move(first);
  Bytes dark(3 * height * width), expected(dark.size());
  for (std::size_t index = 0; index < dark.size(); ++index) dark[index] = index * 7 % 23;
  enhancer.enhance({dark.data(), height, width}, {expected.data(), height, width});

  const std::size_t stride = 3 * width + 5;
  const auto as_strided_bgr = [&](const Bytes& rgb) {
    Bytes bgr(stride * height, 99);
    for (int index = 0; index < 3 * height * width; ++index) {
      bgr[index / (3 * width) * stride + index % (3 * width) / 3 * 3 + 2 - index % 3] = rgb[index];
    }
    return bgr;
  };
  std::vector<Bytes> images(4, as_strided_bgr(dark));
  std::vector<std::thread> threads;
  for (Bytes& image : images) {
    threads.emplace_back([&, data = image.data()] {
      enhancer.enhance({data, height, width, stride, tpcnet::Order::bgr},
                       {data, height, width, stride, tpcnet::Order::bgr});
    });
  }
  for (auto& thread : threads) thread.join();
  const bool same = images == std::vector<Bytes>(4, as_strided_bgr(expected));
  std::cout << "strided BGR in place on four threads: " << (same ? "same" : "differs") << "\n";

  const auto largest_change = [&](tpcnet::Enhancer other) {
    Bytes found(dark.size());
    other.enhance({dark.data(), height, width}, {found.data(), height, width});
    int most = 0;
    for (std::size_t at = 0; at < found.size(); ++at) {
      most = std::max(most, std::abs(found[at] - expected[at]));
    }
    return most;
  };
  std::cout << "three threads: " << largest_change(tpcnet::Enhancer(arguments[1], {3})) << "\n";
  report("bf16", [&] {
    const int change = largest_change(tpcnet::Enhancer(arguments[1], {0, true}));
    std::cout << "bf16 changes: " << change << "\n";
  });
  if (count > 4) {
    std::filesystem::copy_file(arguments[4], arguments[1],
                               std::filesystem::copy_options::overwrite_existing);
    std::cout << "replaced: " << largest_change(tpcnet::Enhancer(arguments[1])) << "\n";
  }

  std::uint8_t* data = dark.data();
  report("one pixel", [&] { enhancer.enhance({data, 1, 1}, {data, 1, 1}); });
  report("null", [&] { enhancer.enhance({nullptr, 1, 1}, {data, 1, 1}); });
  report("stride", [&] { enhancer.enhance({data, 2, 2, 2}, {data, 2, 2}); });
  report("sizes", [&] { enhancer.enhance({data, 2, 2}, {data, 2, 3}); });
  report("huge", [&] { enhancer.enhance({data, 99999, 9999}, {data, 99999, 9999}); });
  report("thin", [&] { enhancer.enhance({data, 16000000, 1}, {data, 16000000, 1}); });
  report("device", [&] { enhancer.enhance_on_device({data, 1, 1}, {data, 1, 1}, nullptr); });
  report("moved", [&] { first.backend(); });
}
