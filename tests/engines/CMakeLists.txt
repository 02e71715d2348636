cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(tpcnet 0.2 REQUIRED)
find_package(Threads REQUIRED)
add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE tpcnet::tpcnet Threads::Threads)

add_subdirectory(../../engines/examples examples)
