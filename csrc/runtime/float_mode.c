/* The floating-point mode of a thread, as the control bits that differ from IEEE 754's defaults. */
#include "runtime.h"

#if defined(__x86_64__)
/* The low half is SSE's. The high half is that of the x87 unit, which converts long doubles. */
enum { SSE_CONTROL = 0xffc0, SSE_DEFAULT = 0x1f80, X87_CONTROL = 0x0c3f, X87_DEFAULT = 0x003f };

flr_float_mode flr_swap_float_mode(flr_float_mode wanted) {
    uint32_t sse;
    uint16_t x87;
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(sse), "=m"(x87));
    flr_float_mode found = ((sse & SSE_CONTROL) ^ SSE_DEFAULT) |
                           (flr_float_mode)((x87 & X87_CONTROL) ^ X87_DEFAULT) << 32;
    if (found != wanted) {
        sse ^= (uint32_t)(found ^ wanted);
        x87 ^= (uint16_t)((found ^ wanted) >> 32);
        /* An x87 flag left raised would trap as soon as it is unmasked. */
        __asm__ volatile("ldmxcsr %0; fnclex; fldcw %1" : : "m"(sse), "m"(x87) : "memory");
    }
    return found;
}
#elif defined(__aarch64__)
flr_float_mode flr_swap_float_mode(flr_float_mode wanted) {
    flr_float_mode found;
    __asm__ volatile("mrs %0, fpcr" : "=r"(found));
    if (found != wanted)
        __asm__ volatile("msr fpcr, %0" : : "r"(wanted) : "memory");
    return found;
}
#else
#include <fenv.h>

/* Standard C reaches the rounding alone. */
flr_float_mode flr_swap_float_mode(flr_float_mode wanted) {
    flr_float_mode found = (flr_float_mode)(fegetround() ^ FE_TONEAREST);
    if (found != wanted)
        fesetround((int)wanted ^ FE_TONEAREST);
    return found;
}
#endif
