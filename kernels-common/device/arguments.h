// Arrays in a kernel's arguments. A vendor's header of this name takes its place.
#pragma once

#include "platform.h"

// An entry, by an index that the whole block shares. It may be a reference or a copy.
template <typename T, u32 N>
DEVICE const T& argument_at(const T (&entries)[N], u32 index) {
    return entries[index];
}
