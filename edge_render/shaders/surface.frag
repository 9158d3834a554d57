in vec4 lit;
layout(location = 0) out vec4 colour;

void main() {
    colour = lit;
}
