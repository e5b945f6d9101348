#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace embedserve::testing {

// The shared library's definition of a function that the program has too.
template <class Function>
Function* Next(const std::string& symbol) {
  void* address = dlsym(RTLD_NEXT, symbol.c_str());
  if (address == nullptr) throw std::runtime_error("no library has " + symbol);
  return reinterpret_cast<Function*>(address);
}

}  // namespace embedserve::testing
