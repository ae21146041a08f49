// PDL. Launches run one after another, so the first block of each is shown what a card may show it.
//
//   | The block           | Finds                                                              |
//   |---------------------|--------------------------------------------------------------------|
//   | Waits in pdl_wait() | That it returns only when no other thread of the block can go on   |
//   | Reads before that   | Poison, wherever a kernel that may still be running has written    |
//   | Writes before that  | That the launch fails, unless fence_card() has said that it may    |
//
// A launch's predecessor may still be running, unless that never calls pdl_launch_dependents() and
// ends with fence_card(). So may all that could overlap the predecessor, if each of its blocks
// calls pdl_launch_dependents() before its own wait.
#pragma once

namespace sim {

// Watches the current launch's regions while it exists, to learn what the kernel writes.
struct Overlap {
    Overlap();
    ~Overlap();
    Overlap(const Overlap&) = delete;
};

// Shows their writes.
void end_earlier_kernels();

// Whether a fault at `address` was a write to a watched region, which may now be repeated.
bool note_write(void* address);

} // namespace sim
