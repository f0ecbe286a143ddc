// A stable merge sort of rows, in which every element finds its own place. It works on unsigned keys.

// An unsigned number in the order of the element. `sign_bit` and `infinity` are 0 for dtypes that have none.
fn sort_key(raw: vec2u) -> vec2u {
    var key = raw ^ args.sign_bit;
    if any(args.infinity != vec2u()) {
        let size = raw & ~args.sign_bit;
        let number = wide_add(args.sign_bit, wide_negate_if(size, any(size != raw)));
        key = select(number, args.sign_bit | wide_sub(args.sign_bit, vec2u(1u, 0u)), wide_less(args.infinity, size));
    }
    return key ^ args.reversal;
}

// Sorts each run of `width` elements, by counting those that come before this one.
fn sort_runs(task: u32) {
    let position = task % args.length;
    let start = position - position % args.width;
    let row = locate(args.rows, task / args.length).x;
    let key = sort_key(raw_input(row + position * args.stride));
    var place = task - position + start;
    for (var i = start; i < min(start + args.width, args.length); i++) {
        let other = sort_key(raw_input(row + i * args.stride));
        place += u32(wide_less(other, key) | (all(other == key) & (i < position)));
    }
    set_raw_merged_keys(place, key);
    set_raw_merged_positions(place, vec2u(position, 0u));
}

// Merges pairs of sorted runs: an element moves past those of the other run that precede it.
fn merge_runs(task: u32) {
    let position = task % args.length;
    let row = task - position;
    let start = position & ~(args.width - 1u);
    let sibling = start ^ args.width;
    let key = raw_keys(task);
    var low = sibling;
    var high = min(sibling + args.width, args.length);
    while low < high {
        let middle = low + (high - low) / 2u;
        let other = raw_keys(row + middle);
        if wide_less(other, key) | (all(other == key) & (sibling < start)) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    let place = row + min(start, sibling) + (position - start) + (low - sibling);
    set_raw_merged_keys(place, key);
    set_raw_merged_positions(place, raw_positions(task));
}
