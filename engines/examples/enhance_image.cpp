// enhance_image MODEL DARK.ppm BRIGHT.ppm
// Binary PPM, so that the example needs no image library.
#include <fstream>
#include <iostream>
#include <tpcnet/tpcnet.hpp>
#include <vector>

int main(int count, char** arguments) try {
  if (count != 4) throw std::runtime_error("usage: enhance_image MODEL DARK.ppm BRIGHT.ppm");
  if (std::filesystem::exists(arguments[3])) throw std::runtime_error("the output exists already");
  std::ifstream dark(arguments[2], std::ios::binary);
  std::string magic;
  int width = 0, height = 0, white = 0;
  (dark >> magic >> width >> height >> white).ignore();
  if (magic != "P6" || white != 255 || width < 1 || height < 1) {
    throw std::runtime_error("the input is not an 8-bit binary PPM without comments");
  }
  std::vector<std::uint8_t> pixels(3ULL * width * height);
  char* bytes = reinterpret_cast<char*>(pixels.data());
  if (!dark.read(bytes, pixels.size())) throw std::runtime_error("the input is truncated");

  tpcnet::Enhancer enhancer(arguments[1]);
  enhancer.enhance({pixels.data(), height, width}, {pixels.data(), height, width});

  std::ofstream bright(arguments[3], std::ios::binary);
  bright << "P6\n" << width << " " << height << "\n255\n";
  if (!bright.write(bytes, pixels.size()).flush()) throw std::runtime_error("cannot write");
  std::cout << "enhanced by " << enhancer.backend() << "\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
