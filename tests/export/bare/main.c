/* A user's firmware, which ends the emulator with the self-test's verdict. */
#include <stdint.h>

#include "net.h"
#include "net_self_test.h"

#define PLAIN __attribute__((used, no_instrument_function))

extern uint32_t stack_top[];
static uint8_t arena[NET_ARENA_BYTES] __attribute__((aligned(16)));

static PLAIN __attribute__((noinline)) void leave(int has_passed)
{
    register uint32_t operation __asm__("r0") = 0x18;
    register uint32_t reason __asm__("r1") = has_passed ? 0x20026 : 0x20023;
    __asm__ volatile("bkpt 0xAB" : : "r"(operation), "r"(reason) : "memory");
}

static PLAIN void fault(void)
{
    leave(0);
}

PLAIN void reset(void)
{
#if defined(__ARM_FP)
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    leave(net_self_test(arena) == 0);
}

__attribute__((used)) const uintptr_t __stack_chk_guard = 0x5EED;

PLAIN void __stack_chk_fail(void)
{
    leave(0);
}

/* Each spoils the registers that a call may. */
PLAIN void __cyg_profile_func_enter(void *function, void *caller)
{
    (void)function, (void)caller;
    __asm__ volatile("movs r0, #1\n movs r1, #1\n movs r2, #1\n movs r3, #1" ::: "r0", "r1", "r2", "r3", "cc");
}

PLAIN void __cyg_profile_func_exit(void *function, void *caller)
{
    __cyg_profile_func_enter(function, caller);
}

__attribute__((section(".boot"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
