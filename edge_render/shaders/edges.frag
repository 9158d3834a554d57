// Whether a tile of 4 x 4 pixels has detail that interpolation between its 3 x 3 rays would lose.
uniform sampler2D rays;
uniform float tolerance;
layout(location = 0) out vec4 colour;

vec4 ray(int x, int y) {
    return texelFetch(rays, ivec2(gl_FragCoord.xy) * 2 + ivec2(x, y), 0);
}

vec4 bend(vec4 before, vec4 middle, vec4 after) {
    return abs(before + after - 2.0 * middle);
}

void main() {
    vec4 a = ray(0, 0), b = ray(1, 0), c = ray(2, 0);
    vec4 d = ray(0, 1), e = ray(1, 1), f = ray(2, 1);
    vec4 g = ray(0, 2), h = ray(1, 2), i = ray(2, 2);
    vec4 across = max(bend(a, b, c), max(bend(d, e, f), bend(g, h, i)));
    vec4 down = max(bend(a, d, g), max(bend(b, e, h), bend(c, f, i)));
    colour = vec4(any(greaterThan(max(across, down), vec4(tolerance))));
}
