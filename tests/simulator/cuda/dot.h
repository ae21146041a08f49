// kernels-cuda/device/dot.h, for the CPU.
#pragma once

#include "generic/dot.h"
