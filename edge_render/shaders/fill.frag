// Interpolate the tiles without an edge. Their depth then keeps the ray caster out of them.
uniform sampler2D rays;
uniform sampler2D edges;
layout(location = 0) out vec4 colour;

void main() {
    colour = textureLod(rays, (gl_FragCoord.xy + 0.5) / vec2(2 * textureSize(rays, 0)), 0.0);
    if (texelFetch(edges, ivec2(gl_FragCoord.xy) >> 2, 0).r > 0.5) discard;
}
