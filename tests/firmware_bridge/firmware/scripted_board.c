/* A board whose clock, sensors and UART are read from standard input as decimal numbers.
 *
 * First: joint count, stop_ms, microseconds, and five limits for each joint.
 * Each step: microseconds, six readings for each joint, a byte count and the bytes.
 * Each step prints a line: the bytes written, in hex, then mode, goal and max_torque for each joint. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "kilotick.h"

static uint32_t now;
static long long unread;
static kt_reading readings[KT_MAX_JOINTS];
static long driven[KT_MAX_JOINTS][3];

static long long number(void) {
    long long value;
    if (scanf("%lld", &value) != 1) exit(0);
    return value;
}

static uint32_t micros(void) { return now; }
static void measure(uint8_t joint, kt_reading *reading) { *reading = readings[joint]; }

static int read_byte(void) {
    if (!unread) return -1;
    unread--;
    return (int)number();
}

static void write_bytes(const uint8_t *bytes, size_t size) {
    assert(size <= KT_MAX_FRAME);
    while (size--) printf("%02x", *bytes++);
}

static void drive(uint8_t joint, uint8_t mode, kt_fixed goal, kt_fixed max_torque) {
    driven[joint][0] = mode;
    driven[joint][1] = goal;
    driven[joint][2] = max_torque;
}

int main(void) {
    static kt_limits limits[KT_MAX_JOINTS];
    static kt_device device;
    kt_board board = {0, limits, 0, micros, read_byte, write_bytes, measure, drive};
    board.joint_count = (uint8_t)number();
    board.stop_ms = (uint16_t)number();
    now = (uint32_t)number();
    for (int joint = 0; joint < board.joint_count && joint < KT_MAX_JOINTS; joint++) {
        limits[joint].modes = (uint8_t)number();
        limits[joint].lower = (kt_fixed)number();
        limits[joint].upper = (kt_fixed)number();
        limits[joint].max_speed = (kt_fixed)number();
        limits[joint].max_torque = (kt_fixed)number();
    }
    if (!kt_init(&device, &board)) return 2;
    for (;;) {
        now = (uint32_t)number();
        for (kt_reading *reading = readings; reading < readings + board.joint_count; reading++) {
            reading->position = (kt_fixed)number();
            reading->velocity = (kt_fixed)number();
            reading->torque = (kt_fixed)number();
            reading->faults = (uint8_t)number();
            reading->centivolts = (uint16_t)number();
            reading->celsius = (uint8_t)number();
        }
        for (unread = number(); unread;) kt_poll(&device);
        kt_poll(&device);
        for (int joint = 0; joint < board.joint_count; joint++)
            printf(" %ld %ld %ld", driven[joint][0], driven[joint][1], driven[joint][2]);
        printf("\n");
    }
}
