cmake_minimum_required(VERSION 3.26)
project(fastlr LANGUAGES C)

option(FASTLR_WERROR "Treat warnings in the C core as errors" OFF)
option(FASTLR_EMULATE_AVX512 "Build the eight-lane kernels from AVX2 instructions, for tests" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

# Double-double arithmetic needs every rounding as written, so contraction is off throughout and
# the kernels ask for FMA by name.
add_library(settings INTERFACE)
target_include_directories(settings INTERFACE csrc)
target_compile_options(settings INTERFACE -ffp-contract=off -fno-math-errno -Wall -Wextra
                                          $<$<BOOL:${FASTLR_WERROR}>:-Werror>)

file(GLOB drivers CONFIGURE_DEPENDS csrc/*.c csrc/many/*.c csrc/passes/*.c csrc/solver/*.c csrc/runtime/*.c)
add_library(core STATIC ${drivers})
target_include_directories(core PUBLIC csrc)
target_link_libraries(core PRIVATE settings PUBLIC Threads::Threads m)

function(add_kernels isa)
  add_library(kernels_${isa} OBJECT csrc/kernels/kernels.c)
  target_compile_definitions(kernels_${isa} PRIVATE FLR_ISA=${isa})
  target_compile_options(kernels_${isa} PRIVATE ${ARGN})
  target_link_libraries(kernels_${isa} PRIVATE settings)
  target_sources(core PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

add_kernels(baseline)
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" targets_x86)
if(targets_x86)
  add_kernels(avx2 -mavx2 -mfma)
  if(FASTLR_EMULATE_AVX512)
    add_kernels(avx512 -mavx2 -mfma -DFLR_EIGHT_LANES -Wno-psabi)
    target_compile_definitions(core PRIVATE FLR_EMULATE_AVX512)
  else()
    add_kernels(avx512 -mavx512f -mavx512dq -mfma -mprefer-vector-width=512)
  endif()
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
  include(UseCython)
  cython_transpile(src/fastlr/_fastlr.pyx LANGUAGE C OUTPUT_VARIABLE binding)
  python_add_library(_fastlr MODULE ${binding} USE_SABI 3.11 WITH_SOABI)
  target_link_libraries(_fastlr PRIVATE core)
  install(TARGETS _fastlr DESTINATION fastlr)
endif()
