/* A bare Cortex-M3: Arm's MPS2 board with the AN385 image, as `qemu-system-arm -M mps2-an385` plays it.
 *
 * The host is on UART 0. The board has no motors, so each joint is a model that lags its goal.
 * UART 1 prints a line after each command and each change of phase: the microseconds of this pass of the main
 * loop and of the one before, the command's number, the phase, then each joint's mode, goal and position. */
#include "kilotick.h"

#define JOINTS 7
#define CLOCK_HZ 25000000UL
#define BAUD 1000000UL
#define LAG_US 15000

typedef volatile struct {
    uint32_t data, state, control, interrupts, divider;
} uart;
typedef volatile struct {
    uint32_t control, value, reload;
} timer;

#define HOST ((uart *)0x40004000)
#define TRACE ((uart *)0x40005000)
#define TIMER ((timer *)0x40000000)
#define SYSTICK_CONTROL (*(volatile uint32_t *)0xE000E010)
#define SYSTICK_RELOAD (*(volatile uint32_t *)0xE000E014)
#define INTERRUPT_ENABLE (*(volatile uint32_t *)0xE000E100)
enum { TRANSMIT_FULL = 1, RECEIVE_FULL = 2 };
enum { TRANSMIT_ON = 1, RECEIVE_ON = 2, RECEIVE_INTERRUPT_ON = 8, RECEIVE_INTERRUPT = 2 };

/* Bytes on their way. One side adds and the other takes, so an interrupt needs no lock. */
typedef volatile struct {
    uint32_t added, taken;
    uint8_t bytes[2048];
} queue;

typedef struct {
    uint8_t mode;
    kt_fixed goal;
    int64_t position; /* in millionths of a count */
    uint32_t moved_at;
} motor;

#define WIDE {KT_POSITION | KT_VELOCITY | KT_TORQUE, KT_NO_LOWER, KT_NO_UPPER, KT_FIXED(30), KT_FIXED(20)}
static const kt_limits limits[JOINTS] = {WIDE, WIDE, WIDE, WIDE, WIDE, WIDE, WIDE};
static queue from_host, to_host, to_trace;
static motor motors[JOINTS];
static kt_device device;

/* A full queue drops the byte. Waiting for the far end would stop the watchdog. */
static void add(queue *waiting, uint8_t byte) {
    if (waiting->added - waiting->taken == sizeof waiting->bytes) return;
    waiting->bytes[waiting->added % sizeof waiting->bytes] = byte;
    waiting->added++;
}

static int take(queue *waiting) {
    if (waiting->added == waiting->taken) return -1;
    int byte = waiting->bytes[waiting->taken % sizeof waiting->bytes];
    waiting->taken++;
    return byte;
}

static void transmit(uart *port, queue *waiting) {
    while (!(port->state & TRANSMIT_FULL) && waiting->added != waiting->taken)
        port->data = (uint32_t)take(waiting);
}

static uint32_t micros(void) {
    static uint32_t counted, microseconds;
    uint32_t whole = (~TIMER->value - counted) / (CLOCK_HZ / 1000000);
    counted += whole * (CLOCK_HZ / 1000000);
    return microseconds += whole;
}

static int read_byte(void) { return take(&from_host); }

static void write_bytes(const uint8_t *bytes, size_t size) {
    while (size--) add(&to_host, *bytes++);
}

static void measure(uint8_t joint, kt_reading *reading) {
    motor *model = &motors[joint];
    int64_t elapsed = micros() - model->moved_at, speed = 0;
    model->moved_at += (uint32_t)elapsed;
    if (model->mode == KT_POSITION)
        speed = ((int64_t)model->goal * 1000000 - model->position) / (LAG_US + elapsed);
    else if (model->mode != KT_OFF)
        speed = model->goal; /* a torque meets a drag of 1 N m for each rad/s */
    model->position += speed * elapsed;
    reading->position = (kt_fixed)(model->position / 1000000);
    reading->velocity = (kt_fixed)speed;
    reading->torque = model->mode == KT_TORQUE ? model->goal : 0;
}

static void drive(uint8_t joint, uint8_t mode, kt_fixed goal, kt_fixed max_torque) {
    (void)max_torque; /* the model has no load */
    motors[joint].mode = mode;
    motors[joint].goal = goal;
}

static void print_digits(uint32_t value) {
    if (value >= 10) print_digits(value / 10);
    add(&to_trace, (uint8_t)('0' + value % 10));
}

static void print_field(kt_fixed value) {
    add(&to_trace, ' ');
    if (value < 0) add(&to_trace, '-');
    print_digits(value < 0 ? 0 - (uint32_t)value : (uint32_t)value);
}

static void trace(uint32_t previous_us) {
    print_digits(device.now_us);
    add(&to_trace, ' ');
    print_digits(previous_us);
    print_field(device.last_command);
    print_field(device.phase);
    for (const motor *model = motors; model < motors + JOINTS; model++) {
        print_field(model->mode);
        print_field(model->goal);
        print_field((kt_fixed)(model->position / 1000000));
    }
    add(&to_trace, '\n');
}

static void on_host_byte(void) {
    HOST->interrupts = RECEIVE_INTERRUPT;
    while (HOST->state & RECEIVE_FULL) add(&from_host, (uint8_t)HOST->data);
}

static void on_millisecond(void) { /* Waking the processor is all that is needed. */ }

/* A real board must switch its bridges off here, and have a hardware watchdog for a hang. */
static void on_crash(void) {
    for (;;) __asm__ volatile("wfi");
}

static void start_hardware(void) {
    TIMER->reload = TIMER->value = 0xFFFFFFFF;
    TIMER->control = 1;
    HOST->divider = TRACE->divider = CLOCK_HZ / BAUD;
    HOST->control = TRANSMIT_ON | RECEIVE_ON | RECEIVE_INTERRUPT_ON;
    TRACE->control = TRANSMIT_ON;
    INTERRUPT_ENABLE = 1; /* UART 0 has received */
    SYSTICK_RELOAD = CLOCK_HZ / 1000 - 1;
    SYSTICK_CONTROL = 7; /* on, with its interrupt, on the processor's clock */
}

/* Interrupts are masked so that a byte which arrives just before the sleep still ends it. */
static void sleep_if_idle(void) {
    __asm__ volatile("cpsid i" ::: "memory");
    if (from_host.added == from_host.taken && to_host.added == to_host.taken) __asm__ volatile("wfi");
    __asm__ volatile("cpsie i" ::: "memory");
}

extern uint32_t data_source[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

void on_reset(void) {
    static const kt_board board = {JOINTS, limits, 0, micros, read_byte, write_bytes, measure, drive};
    for (uint32_t *to = data_start, *from = data_source; to < data_end;) *to++ = *from++;
    for (uint32_t *to = bss_start; to < bss_end;) *to++ = 0;
    start_hardware();
    if (!kt_init(&device, &board)) on_crash();
    for (int joint = 0; joint < JOINTS; joint++)
        motors[joint].position = (int64_t)KT_FIXED(3.14159265) * 1000000;
    for (;;) {
        uint8_t phase = device.phase;
        uint16_t command = device.last_command;
        uint32_t previous_us = device.now_us;
        kt_poll(&device);
        if (device.phase != phase || device.last_command != command) trace(previous_us);
        transmit(HOST, &to_host);
        transmit(TRACE, &to_trace);
        sleep_if_idle();
    }
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[16])(void);
} vectors = {stack_top,
             {on_reset, on_crash, on_crash, on_crash, on_crash, on_crash, /* the five kinds of trap */
              [14] = on_millisecond, on_host_byte}};
