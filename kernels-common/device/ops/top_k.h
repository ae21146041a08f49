// TOP_K: the columns of each row's k largest values, in ascending order. Ties go to the lowest.
//
//   top_k_short    rows that fit a warp
//   top_k_select   any row, by one block
//   top_k_sift     runs first on long rows, and leaves top_k_select a few candidates to read
#pragma once

#include "ops/top_k_select.h"
#include "ops/top_k_short.h"
#include "ops/top_k_sift.h"
