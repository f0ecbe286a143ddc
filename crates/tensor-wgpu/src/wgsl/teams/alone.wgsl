// Runs a kernel with one thread for each task.

const lane = 0u;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let task = (group.x + group.y * args.grid_width) * WORKGROUP + thread;
    if task < args.tasks {
        run(task);
    }
}

fn team_fold(operation: u32, own: Candidate) -> Candidate { return own; }
fn team_prefix(operation: u32, own: Value) -> Value { return neutral(operation); }
