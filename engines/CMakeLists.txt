cmake_minimum_required(VERSION 3.22)
file(STRINGS ../tpcnet/version.py version REGEX "__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(tpcnet VERSION ${version} LANGUAGES CXX)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

option(TPCNET_OPENVINO "Run .onnx graphs on the CPU" ON)
set(TensorRT_ROOT "$ENV{TensorRT_ROOT}" CACHE PATH "TensorRT's folder, such as /usr; enables engines")
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(fused ON)
elseif(NOT TPCNET_OPENVINO AND NOT TensorRT_ROOT)
  message(FATAL_ERROR "No backend is on: set TensorRT_ROOT, or leave TPCNET_OPENVINO on")
endif()

# Shared, with its runtimes private, so that a program which uses it needs nothing else.
add_library(tpcnet SHARED src/enhancer.cpp src/machine.cpp)
add_library(tpcnet::tpcnet ALIAS tpcnet)
target_compile_features(tpcnet PUBLIC cxx_std_17)
target_include_directories(tpcnet PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_options(tpcnet PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang>:-Wall -Wextra>)
set_target_properties(tpcnet PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  INSTALL_RPATH_USE_LINK_PATH ON WINDOWS_EXPORT_ALL_SYMBOLS ON)

if(fused)
  find_package(Threads REQUIRED)
  target_sources(tpcnet PRIVATE src/fused.cpp)
  target_compile_definitions(tpcnet PRIVATE TPCNET_FUSED)
  target_link_libraries(tpcnet PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endif()

if(TPCNET_OPENVINO)
  # The wheel that tpcnet's Python package installs holds the C++ runtime too.
  find_package(Python3 COMPONENTS Interpreter QUIET)
  find_package(OpenVINO QUIET COMPONENTS Runtime HINTS "${Python3_SITEARCH}/openvino/cmake")
  if(NOT OpenVINO_FOUND)
    message(FATAL_ERROR "OpenVINO was not found: activate the Python environment that has tpcnet, "
                        "or set OpenVINO_DIR, or pass -DTPCNET_OPENVINO=OFF")
  endif()
  target_sources(tpcnet PRIVATE src/openvino.cpp)
  target_compile_definitions(tpcnet PRIVATE TPCNET_OPENVINO)
  target_link_libraries(tpcnet PRIVATE openvino::runtime)
endif()

if(TensorRT_ROOT)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual) # one tiny kernel: the driver compiles it for any GPU
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  find_path(TensorRT_INCLUDE_DIR NvInferRuntime.h REQUIRED NO_DEFAULT_PATH
    PATHS "${TensorRT_ROOT}" PATH_SUFFIXES include include/${CMAKE_LIBRARY_ARCHITECTURE})
  find_library(TensorRT_LIBRARY REQUIRED NO_DEFAULT_PATH
    NAMES nvinfer nvinfer_11 nvinfer_10 tensorrt_rtx nvinfer_lean
    PATHS "${TensorRT_ROOT}" PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE})
  target_sources(tpcnet PRIVATE src/tensorrt.cpp src/copy.cu)
  target_compile_features(tpcnet PRIVATE cuda_std_17)
  set_target_properties(tpcnet PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  target_compile_definitions(tpcnet PRIVATE TPCNET_TENSORRT)
  target_include_directories(tpcnet SYSTEM PRIVATE "${TensorRT_INCLUDE_DIR}")
  target_link_libraries(tpcnet PRIVATE "${TensorRT_LIBRARY}" CUDA::cudart_static)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tpcnet)
install(TARGETS tpcnet EXPORT tpcnet)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT tpcnet NAMESPACE tpcnet:: FILE tpcnetConfig.cmake DESTINATION ${package})
write_basic_package_version_file(tpcnetConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tpcnetConfigVersion.cmake DESTINATION ${package})
