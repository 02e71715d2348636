cmake_minimum_required(VERSION 3.22)
project(tpcnet_examples LANGUAGES CXX)

find_package(tpcnet REQUIRED)

add_executable(enhance_image enhance_image.cpp)
target_link_libraries(enhance_image PRIVATE tpcnet::tpcnet)

find_package(OpenCV QUIET COMPONENTS core videoio)
if(OpenCV_FOUND)
  add_executable(enhance_video enhance_video.cpp)
  target_link_libraries(enhance_video PRIVATE tpcnet::tpcnet ${OpenCV_LIBS})
else()
  message(STATUS "OpenCV was not found, so enhance_video is left out")
endif()
