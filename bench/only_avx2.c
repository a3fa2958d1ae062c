// Hides AVX-512, VNNI and AMX from a program and its children, so that every runtime takes its AVX2
// path on a newer CPU. ONNX Runtime has no switch for that. It needs `cpuid_fault` among the flags
// in /proc/cpuinfo.
//
//   cc -O2 -shared -fPIC bench/only_avx2.c -o build/only_avx2.so
//   LD_PRELOAD=$PWD/build/only_avx2.so python bench/compare.py ...
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long allow_cpuid(int is_allowed) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, is_allowed);
}

static void answer_cpuid(int number, siginfo_t* info, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  const void* instruction = (const void*)registers[REG_RIP];  // NOLINT(performance-no-int-to-ptr)
  if (info->si_code != SI_KERNEL || memcmp(instruction, "\x0f\xa2", 2) != 0) {
    signal(number, SIG_DFL);
    return;
  }
  const unsigned leaf = registers[REG_RAX];
  const unsigned subleaf = registers[REG_RCX];
  unsigned a, b, c, d;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(0);
  if (leaf == 7 && subleaf == 0) {
    b &= ~0xdc230000U;  // F, DQ, IFMA, PF, ER, CD, BW, VL
    c &= ~0x00005842U;  // VBMI, VBMI2, VNNI, BITALG, VPOPCNTDQ
    d &= ~0x03c0010cU;  // 4VNNIW, 4FMAPS, VP2INTERSECT, FP16, AMX
  }
  if (leaf == 7 && subleaf == 1) a = b = c = d = 0;
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void trap_cpuid(void) {
  const struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, NULL);
  if (allow_cpuid(0) == 0) return;
  fputs("error: this machine cannot trap CPUID\n", stderr);
  _exit(1);
}
