file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(checks ${sources})
target_link_libraries(checks PRIVATE core settings)
target_link_options(checks PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=free
                                   LINKER:--wrap=flr_start_thread)

# Or the compiler would assume that allocating leaves the counters of faults.c alone.
target_compile_options(checks PRIVATE -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-free)
