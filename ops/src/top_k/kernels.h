// TOP_K: the columns of each row's k largest values, in ascending order. Ties go to the lowest.
//
//   top_k_short    rows that fit a warp
//   top_k_scan     a k of one or two, by one block
//   top_k_select   any row, by one block
//   top_k_sift     long rows: keeps a few candidates, and selects or leaves that to top_k_select
#pragma once

#include "top_k/scan.h"
#include "top_k/select.h"
#include "top_k/short.h"
#include "top_k/sift.h"
