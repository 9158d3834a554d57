// Front-to-back ray casting, in voxel coordinates. The result is premultiplied by its opacity.
uniform sampler3D voxels;
uniform sampler3D distances;  // from each block to the nearest visible one, in blocks
uniform sampler2D segments;   // the colour of one step, by the values at its two ends
in vec4 near_point;
in vec4 far_point;
layout(location = 0) out vec4 colour;

const float OPAQUE = 0.995;
// Steps between looks at the distances. Neighbouring rays then leap together and sample together.
const float RUN = 20.0;

// The ray, in texture coordinates and steps. It is `total` steps long.
vec3 first_place;
vec3 pace;
float total;
vec4 sum = vec4(0.0);

float value_at(vec3 place) {
    return textureLod(voxels, place, 0.0).r;
}

int entry_of(float value) {
    return int(clamp(value * entry_scale + entry_offset + 0.5, 0.0, 255.0));
}

#if SHADE
vec3 direction;
mat3 normal_matrix;

// A light at the eye. Where the volume is nearly even there is no surface to shade.
float light_at(vec3 place, float value) {
    vec4 voxel = vec4(1.0 / volume_size, 0.0);
    vec3 ahead = vec3(value_at(place + voxel.xww), value_at(place + voxel.wyw), value_at(place + voxel.wwz));
    vec3 gradient = normal_matrix * (ahead - value) * entry_scale;
    float slope = length(gradient);
    return 0.3 + 0.85 * (abs(dot(gradient, direction)) + 2.0) / (slope + 3.0);
}
#endif

// Two steps at once, so that their fetches overlap. `reached` is the table's entry for the last sample.
#if MAXIMUM
int highest = 0;

void two_steps(float done, inout int reached) {
    vec2 ends = min(done + vec2(1.0, 2.0), total);
    float value = max(value_at(first_place + ends.x * pace), value_at(first_place + ends.y * pace));
    highest = max(max(highest, reached), entry_of(value));
    sum.a = float(highest == 255);
}
#else
vec4 step_to(vec3 place, inout int reached) {
    float value = value_at(place);
    int front = reached;
    reached = entry_of(value);
    vec4 piece = texelFetch(segments, ivec2(front, reached), 0);
#if SHADE
    piece.rgb *= light_at(place, value);
#endif
    return piece;
}

// The step that leaves the box counts in part.
void two_steps(float done, inout int reached) {
    vec4 nearer = step_to(first_place + (done + 1.0) * pace, reached) * min(total - done, 1.0);
    vec4 farther = step_to(first_place + (done + 2.0) * pace, reached) * clamp(total - done - 1.0, 0.0, 1.0);
    sum += (1.0 - sum.a) * (nearer + (1.0 - nearer.a) * farther);
}
#endif

void main() {
    vec3 origin = near_point.xyz / near_point.w;
    vec3 stride = far_point.xyz / far_point.w - origin;
    stride *= step_length / length(world_from_voxel * stride);
    vec3 forward = step(0.0, stride) * 2.0 - 1.0;
    vec3 steps_a_voxel = forward / max(abs(stride), 1e-9);
#if SHADE
    direction = normalize(world_from_voxel * stride);
    normal_matrix = transpose(inverse(world_from_voxel));
#endif

    vec3 to_low = (box_low - origin) * steps_a_voxel;
    vec3 to_high = (box_high - origin) * steps_a_voxel;
    vec3 entries = min(to_low, to_high);
    vec3 exits = max(to_low, to_high);
    float entry = max(max(entries.x, entries.y), max(entries.z, 0.0));
    float leave = min(min(exits.x, exits.y), exits.z);
    // What lies on the positive side of the plane is cut away.
    float approach = dot(cut_plane.xyz, stride);
    float to_plane = -dot(cut_plane, vec4(origin, 1.0)) / max(abs(approach), 1e-9);
    if (approach < 0.0) entry = max(entry, -to_plane);
    else leave = min(leave, to_plane);
    total = leave - entry;
    origin += entry * stride;
    first_place = (origin + 0.5) / volume_size;
    pace = stride / volume_size;

    vec3 last_block = vec3(textureSize(distances, 0) - 1);
    float done = 0.0;
    while (done < total && sum.a < OPAQUE) {
        float probe = done;
        while (probe < total) {
            vec3 block = clamp(floor((origin + probe * stride) / block_size), vec3(0.0), last_block);
            float gap = texelFetch(distances, ivec3(block), 0).r * 255.0;
            if (gap < 0.5) break;
            vec3 wall = (block + 0.5 + forward * (gap - 0.5)) * block_size;
            vec3 to_wall = (wall - origin) * steps_a_voxel;
            probe = max(probe, floor(min(min(to_wall.x, to_wall.y), to_wall.z))) + 1.0;
        }
        // Start from the last sample in empty space, so that the step out of it counts.
        done = max(done, probe - 1.0);
        if (done >= total) break;

        int reached = entry_of(value_at(first_place + done * pace));
        float stop = min(total, done + RUN);
        do {
            two_steps(done, reached);
            done += 2.0;
        } while (done < stop && sum.a < OPAQUE);
    }
#if MAXIMUM
    sum = total > 0.0 ? texelFetch(segments, ivec2(highest), 0) : vec4(0.0);
#endif
    colour = sum;
}
