cmake_minimum_required(VERSION 3.26)
project(fastlr LANGUAGES C)

option(FASTLR_WERROR "Treat warnings in the C core as errors" OFF)
option(FASTLR_EMULATE_AVX512 "Build the eight-lane kernels from AVX2 instructions, for tests" OFF)
set(FASTLR_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "fastlr needs GCC or Clang. On Windows, set CMAKE_GENERATOR=Ninja and "
                      "CC=clang-cl.")
endif()

if(FASTLR_SANITIZE)
  add_compile_definitions(FLR_SANITIZED)
  add_compile_options(-fsanitize=${FASTLR_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${FASTLR_SANITIZE})
endif()

# Options as GCC spells them. clang-cl takes them behind a prefix.
function(add_options target scope)
  if(MSVC)
    list(TRANSFORM ARGN PREPEND /clang:)
  endif()
  target_compile_options(${target} ${scope} ${ARGN})
endfunction()

# Double-double arithmetic needs every rounding as written, so contraction is off throughout and
# the kernels ask for FMA by name.
add_library(settings INTERFACE)
target_include_directories(settings INTERFACE csrc)
add_options(settings INTERFACE -ffp-contract=off -fno-math-errno -Wall -Wextra)
if(FASTLR_WERROR)
  add_options(settings INTERFACE -Werror)
endif()

file(GLOB_RECURSE drivers CONFIGURE_DEPENDS csrc/*.c)
list(FILTER drivers EXCLUDE REGEX "/(kernels/kernels|runtime/posix|runtime/windows)[.]c$")
add_library(core STATIC ${drivers})
target_include_directories(core PUBLIC csrc)
target_link_libraries(core PRIVATE settings)
if(WIN32)
  target_sources(core PRIVATE csrc/runtime/windows.c)
else()
  find_package(Threads REQUIRED)
  target_sources(core PRIVATE csrc/runtime/posix.c)
  target_link_libraries(core PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
endif()

function(add_kernels isa)
  add_library(kernels_${isa} OBJECT csrc/kernels/kernels.c)
  target_compile_definitions(kernels_${isa} PRIVATE FLR_ISA=${isa})
  add_options(kernels_${isa} PRIVATE ${ARGN})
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
    add_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512)
  endif()
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT}
                                          NumPy)
  include(UseCython)
  cython_transpile(src/fastlr/_fastlr.pyx LANGUAGE C OUTPUT_VARIABLE binding)
  if(SKBUILD_SABI_COMPONENT) # Free-threaded Python has no stable ABI.
    set(stable_abi USE_SABI ${SKBUILD_SABI_VERSION})
  endif()
  python_add_library(_fastlr MODULE ${binding} ${stable_abi} WITH_SOABI)
  target_link_libraries(_fastlr PRIVATE core)
  target_include_directories(_fastlr PRIVATE ${Python_NumPy_INCLUDE_DIRS})
  target_compile_definitions(_fastlr PRIVATE NPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION
                                             NPY_TARGET_VERSION=NPY_2_0_API_VERSION)
  if(MSVC) # threadpoolctl recognises the library by this symbol
    target_link_options(_fastlr PRIVATE /EXPORT:flr_set_threads)
  endif()
  install(TARGETS _fastlr DESTINATION fastlr)
  install(DIRECTORY csrc/include DESTINATION fastlr)
else()
  add_subdirectory(tests/c)
endif()
