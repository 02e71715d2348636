// enhance_video MODEL DARK.mp4 BRIGHT.avi
#include <iostream>
#include <opencv2/videoio.hpp>
#include <tpcnet/tpcnet.hpp>

int main(int count, char** arguments) try {
  if (count != 4) throw std::runtime_error("usage: enhance_video MODEL DARK.mp4 BRIGHT.avi");
  if (std::filesystem::exists(arguments[3])) throw std::runtime_error("the output exists already");
  tpcnet::Enhancer enhancer(arguments[1]);
  cv::VideoCapture dark(arguments[2]);
  if (!dark.isOpened()) throw std::runtime_error("OpenCV cannot read the input");
  cv::VideoWriter bright;
  for (cv::Mat frame; dark.read(frame); bright.write(frame)) {
    const int motion_jpeg = cv::VideoWriter::fourcc('M', 'J', 'P', 'G');
    if (!bright.isOpened() &&
        !bright.open(arguments[3], motion_jpeg, dark.get(cv::CAP_PROP_FPS), frame.size())) {
      throw std::runtime_error("OpenCV cannot write the output");
    }
    enhancer.enhance({frame.data, frame.rows, frame.cols, frame.step, tpcnet::Order::bgr},
                     {frame.data, frame.rows, frame.cols, frame.step, tpcnet::Order::bgr});
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
