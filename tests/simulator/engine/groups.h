// Background work that is issued, committed in groups, and awaited oldest first.
#pragma once

#include <stddef.h>
#include <vector>

namespace sim {

template <typename Work>
struct Groups {
    std::vector<Work> issued;
    // For each committed group, how much of `issued` it and the earlier groups cover.
    std::vector<size_t> ends;

    void commit() {
        ends.push_back(issued.size());
    }

    // How much of `issued` is older than the latest `pending` groups.
    size_t due(size_t pending) const {
        return ends.size() > pending ? ends[ends.size() - pending - 1] : 0;
    }

    // Forgets what is due.
    void retire(size_t pending) {
        if (ends.size() <= pending) {
            return;
        }
        const size_t count = due(pending);
        issued.erase(issued.begin(), issued.begin() + count);
        ends.erase(ends.begin(), ends.end() - pending);
        for (size_t& end : ends) {
            end -= count;
        }
    }

    void clear() {
        issued.clear();
        ends.clear();
    }
};

} // namespace sim
