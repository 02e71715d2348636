// time_calls MODEL HEIGHT WIDTH fp32|bf16 PIXELS: for each line of input, one call and its seconds.
#include <chrono>
#include <fstream>
#include <iostream>
#include <tpcnet/tpcnet.hpp>
#include <vector>

int main(int, char** arguments) {
  const int height = std::stoi(arguments[2]), width = std::stoi(arguments[3]);
  tpcnet::Enhancer enhancer(arguments[1], {0, std::string(arguments[4]) == "bf16"});
  std::vector<std::uint8_t> dark(3ULL * height * width), bright(dark.size());
  std::ifstream pixels(arguments[5], std::ios::binary);
  pixels.read(reinterpret_cast<char*>(dark.data()), dark.size());
  for (std::string line; std::getline(std::cin, line);) {
    const auto started = std::chrono::steady_clock::now();
    enhancer.enhance({dark.data(), height, width}, {bright.data(), height, width});
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - started;
    std::cout << taken.count() << std::endl;
  }
}
