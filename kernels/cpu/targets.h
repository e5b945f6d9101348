// Include before any Highway header. Leaves out the instruction sets that have no fused
// multiply-add or no fixed vector size; such machines run the portable code.
#pragma once

#include "hwy/detect_compiler_arch.h"

#if HWY_ARCH_X86
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_AVX3 | HWY_SCALAR))
#elif HWY_ARCH_ARM_A64
#define HWY_DISABLED_TARGETS (~(HWY_NEON | HWY_SCALAR))
#else
#define HWY_COMPILE_ONLY_SCALAR
#endif
#define HWY_BROKEN_EMU128 1  // Makes HWY_SCALAR the portable target in every version of Highway.
