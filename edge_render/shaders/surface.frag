in vec4 lit;
in float beyond_cut;
layout(location = 0) out vec4 colour;

void main() {
#if CUT
    if (beyond_cut > 0.0) discard;
#endif
    colour = lit;
}
