// Lets one kernel serve several formats. A block branches once to the code of its own, so matmuls
// of any of them can share a launch, and what does not depend on the format is compiled once.
#pragma once

#include "common.h"

// Calls `visit` with a value of the format at `index`, which must be one of them.
template <typename... Formats, typename Visit>
DEVICE void with_format(u32 index, Visit visit) {
    u32 at = 0;
    (void)(((++at == sizeof...(Formats) || index == at - 1) && (visit(Formats{}), true)) || ...);
}
