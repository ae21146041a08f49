// Turns the signals that a faulty kernel raises into launch errors.
#pragma once

namespace sim {

// While one exists, a fault on the thread that made it calls fail().
struct Traps {
    Traps();
    ~Traps();
    Traps(const Traps&) = delete;
};

} // namespace sim
