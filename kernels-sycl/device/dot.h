// Intel's GPU compiler turns each of these dot products into one dp4a instruction.
#pragma once

#include "generic/dot.h"
