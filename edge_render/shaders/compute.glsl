// Every compute shader handles one item an invocation.
layout(local_size_x = 64) in;
uniform int item_count;

int item_index() {
    return int(gl_GlobalInvocationID.y * gl_NumWorkGroups.x * 64u + gl_GlobalInvocationID.x);
}
