// limits ROOT: prints the CPU quota and the free memory that the files under ROOT give.
#include <iostream>

#include "machine.hpp"

int main(int, char** arguments) {
  std::cout << tpcnet::cpu_quota(arguments[1]).value_or(0) << " "
            << tpcnet::free_memory(arguments[1]).value_or(0) << "\n";
}
