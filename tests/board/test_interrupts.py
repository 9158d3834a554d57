"""Firmware that takes interrupts, sleeps and waits, as other people's does."""

import struct
import time

import pytest
from edgesmith.host_tools.monitor.watch import monitor
from edgesmith.host_tools.ports import open_port
from edgesmith.host_tools.virtual.server import serve_board
from support.firmware import c_firmware, read_line

SOURCE = r"""
#define ENABLE(number) (WORD_AT(NVIC_ISER_ADDRESS + (number) / 32 * 4) = 1u << (number) % 32)
#define PRIORITY(number) (*(volatile uint8_t *)(NVIC_IPR_ADDRESS + (number)))
#define SLEEP() __asm__ volatile("wfi" ::: "memory")
#define MASK() __asm__ volatile("cpsid i" ::: "memory")
#define UNMASK() __asm__ volatile("cpsie i; isb" ::: "memory")

__attribute__((aligned(1024))) static void (*volatile vectors[256])(void);
static volatile uint32_t ticks, order, head, tail;
static volatile uint8_t ring[256];
static volatile float spoiled = 1;
static uint32_t began;

static void tick(void) { ticks++; spoiled = spoiled * 0.5f + 3; }
static void start_ticks(uint32_t cycles)
{
    vectors[15] = tick;
    SYST_RVR = cycles - 1;
    SYST_CVR = 0;
    SYST_CSR = 7;
}
static void print_time(void) { print_number(board_cycles() - began); }
static void print_float(float value) { print_number((union { float real; uint32_t bits; }){value}.bits); }

static void sleeps(void) { start_ticks(600000); while (ticks < 20) SLEEP(); print_time(); }
static void spins(void) { start_ticks(6000000); while (ticks < 20) {} print_time(); }
static void polls(void) { while (board_cycles() - began < 120000000) {} print_time(); }
static void counts_down(void)
{
    uint32_t turns = 100000000;
    __asm__ volatile("1: subs %0, #1; bne 1b" : "+l"(turns) :: "cc");
    print_time();
}
static void counts_turns(void)
{
    uint32_t turns = 0;
    while (board_cycles() - began < 4000) turns++;
    print_number(turns);
}

__attribute__((noinline)) static float work(void)
{
    float sum = 0;
    for (volatile int i = 0; i < 20000; i++) sum = sum > 1000 ? sum * 0.5f : sum + (float)(i & 7);
    return sum;
}
static void works(void)
{
    print_float(work());
    began = board_cycles();
    start_ticks(5000);
    const float sum = work();
    const uint32_t cycles = board_cycles() - began, taken = ticks;
    SYST_CSR = 0;
    print_float(sum);
    print_number(cycles);
    print_number(taken);
}

static void urgent(void) { order = order * 16 + 2; }
static void lazy(void) { order = order * 16 + 4; }
static void middling(void)
{
    order = order * 16 + 1;
    STIR = 1;
    STIR = 3;
    BARRIER();
    order = order * 16 + 3;
}
static void nests(void)
{
    vectors[17] = urgent, vectors[18] = middling, vectors[19] = lazy;
    for (int number = 1; number < 4; number++) PRIORITY(number) = number << 5, ENABLE(number);
    MASK();
    STIR = 2;
    for (volatile int i = 0; i < 300; i++) {}
    print_number(order);
    UNMASK();
    print_number(order);
    order = 0;
    __asm__ volatile("msr basepri, %0; isb" :: "r"(3 << 5) : "memory");
    STIR = 2;
    BARRIER();
    print_number(order);
}

/* Two threads on the process stack, as a small RTOS has them. */
static uint32_t stacks[2][200] __attribute__((aligned(8)));
uint32_t *other_stack;
__attribute__((naked)) static void switch_threads(void)
{
    __asm__("mrs r0, psp; tst lr, #16; it eq; vstmdbeq r0!, {s16-s31}; stmdb r0!, {r4-r11, lr}\n"
            "ldr r1, =other_stack; ldr r2, [r1]; str r0, [r1]\n"
            "ldmia r2!, {r4-r11, lr}; tst lr, #16; it eq; vldmiaeq r2!, {s16-s31}\n"
            "msr psp, r2; bx lr; .ltorg");
}
static void yield(void) { ICSR = ICSR_PENDSVSET_MASK; }
static void second_thread(void) { for (;; order++, spoiled += 1) __asm__ volatile("svc 0" ::: "memory"); }
static void first_thread(void)
{
    start_ticks(20000);
    vectors[15] = yield;
    const float sum = work();
    SYST_CSR = 0;
    print_float(sum);
    print_number(order);
    for (;;) SLEEP();
}
static void switches(void)
{
    print_float(work());
    vectors[11] = yield, vectors[14] = switch_threads;
    SHPR3 = 0xF0 << 16;
    other_stack = stacks[1] + 200 - 17;
    other_stack[8] = 0xFFFFFFFD, other_stack[15] = (uint32_t)second_thread & ~1u, other_stack[16] = 1 << 24;
    __asm__ volatile("msr psp, %0; msr control, %1; isb; bx %2"
                     :: "r"(stacks[0] + 200), "r"(3), "r"(first_thread));
}

static void serve_uart(void)
{
    UART_STAT = UART_STAT_IDLE_MASK;
    while (GET(UART_WATER, RXCOUNT)) ring[head++ % 256] = UART_DATA ^ 32;
    while (tail != head && GET(UART_STAT, TDRE)) UART_DATA = ring[tail++ % 256];
    SET(UART_CTRL, TIE, tail != head);
}
static void echoes(void)
{
    vectors[16 + 20] = serve_uart;
    print_number(0);
    UART_WATER = FIELD(UART_WATER_RXWATER, 2) | FIELD(UART_WATER_TXWATER, 2);
    UART_CTRL |= UART_CTRL_RIE_MASK | UART_CTRL_ILIE_MASK;
    ENABLE(20);
    for (;;) SLEEP();
}

static void serve_pit(void) { PIT_TFLG = 1; GPIO_DR_TOGGLE = 1 << 8; ticks++; }
static void serve_gpt(void) { GPT_SR = 1; ticks++; }
static void uses_pit(void)
{
    vectors[16 + 122] = serve_pit;
    CSCMR1 |= CSCMR1_PERCLK_CLK_SEL_MASK;
    GPIO_GDIR = 1 << 8;
    PIT_MCR = 0, PIT_LDVAL = 240000 - 1, PIT_TCTRL = 3;
    ENABLE(122);
    while (ticks < 4) SLEEP();
    PIT_TCTRL = 0;
    print_time();
}
static void uses_gpt(void)
{
    vectors[16 + 100] = serve_gpt;
    GPT_CR = GPT_CR_SWR_MASK;
    while (GET(GPT_CR, SWR)) {}
    GPT_PR = 2, GPT_OCR1 = 50000 - 1, GPT_IR = 1, GPT_CR = FIELD(GPT_CR_CLKSRC, 1) | 3;
    ENABLE(100);
    while (ticks < 5 || GPT_CNT < 25000) {}
    print_time();
}

static void clears_pin_flags(void)
{
    GPIO_ISR = 1 << 8;
    board_print(GPIO_ISR ? "pressed\n" : "idle\n");
}

static void prints_a_time(void)
{
    for (;;) board_print("Inference time: 12 us\r\nDetected: cat (90%)\r\n");
}
static void waits_for_i2c(void) { while (!WORD_AT(0x403F0014)) {} }

int main(void)
{
    void (*const cases[])(void) = {CASES};
    int byte;
    for (int number = 0; number < 174; number++) vectors[number] = ((void (**)(void))VTOR)[number];
    vectors[7] = 0;
    VTOR = (uint32_t)vectors;
    UNMASK();
    board_print("ready\n");
    while ((byte = board_get_byte()) < 0) {}
    began = board_cycles();
    cases[byte]();
}
"""
CASES = [
    *("sleeps", "spins", "polls", "counts_down", "counts_turns", "works", "nests", "switches", "echoes"),
    *("uses_pit", "uses_gpt", "clears_pin_flags", "prints_a_time", "waits_for_i2c"),
]


@pytest.fixture(scope="module")
def image():
    return c_firmware(SOURCE.replace("CASES", ", ".join(CASES))).binary


@pytest.fixture
def start(image, request):
    def start(case, **options):
        served = serve_board(image, **options)
        name, start.board = served.__enter__()
        request.addfinalizer(lambda: served.__exit__(None, None, None))
        port = open_port(name)
        request.addfinalizer(port.close)
        read_line(port, "ready")
        port.write(bytes([CASES.index(case)]))
        return port

    return start


def numbers(port, count):
    return [int(read_line(port), 16) for _ in range(count)]


@pytest.mark.parametrize(
    ("case", "cycles", "slack"),
    [
        ("sleeps", 20 * 600_000, 1e-4),
        ("spins", 20 * 6_000_000, 1e-4),
        ("polls", 120_000_000, 0.03),
        ("counts_down", 100_000_000, 1.01),
        ("uses_gpt", 5.5 * 50_000 * 3 * 4, 0.03),
    ],
)
def test_a_wait_takes_its_time_without_being_emulated(start, case, cycles, slack):
    (counted,) = numbers(start(case), 1)
    assert cycles <= counted <= cycles * (1 + slack)
    assert start.board.machine.clock.cycles.working < 2_000_000


def test_a_board_without_timing_still_takes_interrupts(start):
    assert numbers(start("sleeps", timed=False), 1)[0] >= 20 * 600_000


def test_a_loop_that_counts_its_turns_is_no_wait(start):
    assert numbers(start("counts_turns"), 1)[0] > 4000 / 12


def test_interrupts_change_no_result_and_none_is_lost(start):
    alone, interrupted, cycles, ticks = numbers(start("works"), 4)
    assert interrupted == alone and struct.unpack("<f", struct.pack("<I", alone))[0] > 500
    assert ticks > 50 and abs(ticks - cycles / 5000) <= 1


def test_priorities_and_masks(start):
    assert numbers(start("nests"), 3) == [0, 0x1234, 0x123]


def test_threads_without_privilege_keep_their_registers(start):
    alone, shared, switches = numbers(start("switches"), 3)
    assert shared == alone and switches > 10


def test_a_uart_that_interrupts_drive(start):
    port = start("echoes")
    read_line(port)
    for text in (b"A", b"ECHO" * 30 + b"E"):
        port.write(text)
        assert port.read(len(text)) == text.lower()


def test_a_timer_blinks_a_pin(start):
    changes = []
    (counted,) = numbers(start("uses_pit", on_pin=lambda *change: changes.append(change)), 1)
    assert counted == pytest.approx(4 * 6_000_000, rel=1e-4)
    assert [change[:2] for change in changes] == [("GPIO1.8", True), ("GPIO1.8", False)] * 2
    assert changes[3][2] - changes[0][2] == pytest.approx(0.03, rel=1e-4)


def test_clearing_a_pins_flag_does_not_set_it(start):
    assert read_line(start("clears_pin_flags")) == "idle"


def test_anyones_time_is_marked_as_an_estimate(start):
    assert monitor(start("prints_a_time"), count=1).estimated


def test_a_wait_on_what_is_not_modelled_is_named(start):
    start("waits_for_i2c")
    deadline = time.monotonic() + 30
    while not start.board.warnings and time.monotonic() < deadline:
        time.sleep(0.01)
    assert "0x403f0014, which is not modelled" in start.board.warnings[0]
