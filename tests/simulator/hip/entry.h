// kernels-hip/device/entry.h, for the CPU. The rest of AMD's platform.h is the shipped source.
//
// The same kernels are compiled for several families, each in a namespace called TWIN.
#pragma once

#include "base.h"

#define DEVICE inline
#define DEVICE_TABLE static const

#define JOINED(twin, symbol) twin##_##symbol
#define TWIN_SYMBOL(twin, symbol) JOINED(twin, symbol)
#define KERNEL(symbol, max_threads, resident_blocks, ...)                                          \
    SIM_KERNEL(TWIN_SYMBOL(TWIN, symbol), max_threads, __VA_ARGS__)

#include "launch.h"
