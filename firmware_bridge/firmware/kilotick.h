/* The board's side of kilotick's native protocol. C99, no heap, no floating point, no library calls.
 *
 * Describe the board in a kt_board, call kt_init once, and call kt_poll as often as you can. The watchdog
 * and the limits run inside kt_poll, with or without a host. */
#ifndef KILOTICK_H
#define KILOTICK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sizes the buffers, up to 64. Every file must be compiled with the same value. */
#ifndef KT_MAX_JOINTS
#define KT_MAX_JOINTS 12
#endif

/* Radians, radians a second or newton metres at the joint's shaft, times 65536. */
typedef int32_t kt_fixed;
#define KT_ONE 65536L
#define KT_FIXED(value) ((kt_fixed)((value) * 65536.0 + ((value) < 0 ? -0.5 : 0.5)))
#define KT_NO_LOWER (-0x7FFFFFFFL - 1)
#define KT_NO_UPPER 0x7FFFFFFFL

enum { KT_OFF = 0, KT_POSITION = 1, KT_VELOCITY = 2, KT_TORQUE = 4 };
enum { KT_IDLE, KT_RUNNING, KT_HOLDING, KT_TRIPPED };
/* An alarm switches its joint off and latches. KT_SILENT (no reading) rests the joint while it lasts. */
enum { KT_TOO_HOT = 1, KT_OVERCURRENT = 2, KT_BAD_VOLTAGE = 4, KT_OTHER_ALARM = 8, KT_SILENT = 0x80 };

typedef struct {
    uint8_t modes; /* KT_POSITION | KT_VELOCITY | KT_TORQUE, or fewer */
    kt_fixed lower, upper, max_speed, max_torque;
} kt_limits;

typedef struct {
    kt_fixed position; /* a wheel's wraps round like any 32-bit counter */
    kt_fixed velocity, torque;
    uint8_t faults;
    uint16_t centivolts; /* 0 if unknown */
    uint8_t celsius;     /* likewise */
} kt_reading;

/* No callback may wait for the host. */
typedef struct {
    uint8_t joint_count;
    const kt_limits *limits; /* one for each joint: a host can narrow them and never widen them */
    uint16_t stop_ms;        /* after a stop, speeds fall to zero together over this time */
    uint32_t (*micros)(void);
    int (*read_byte)(void); /* negative when there is none */
    void (*write)(const uint8_t *bytes, size_t size);
    void (*measure)(uint8_t joint, kt_reading *reading); /* `reading` holds the previous values */
    void (*drive)(uint8_t joint, uint8_t mode, kt_fixed goal, kt_fixed max_torque);
} kt_board;

/* What follows is storage. A board may read phase, now_us and last_command, and must write nothing. */
#define KT_MAX_CONTENT (9 + 21 * KT_MAX_JOINTS) /* the reply to HELLO is the longest */
#define KT_MAX_FRAME (KT_MAX_CONTENT + KT_MAX_CONTENT / 254 + 3)

typedef struct {
    kt_reading reading;
    kt_limits setup;
    kt_fixed target;
    uint64_t travel; /* how far the position goal may move now, in millionths of a count */
    uint8_t mode, latched_faults;
} kt_joint;

typedef struct {
    const kt_board *board;
    kt_joint joints[KT_MAX_JOINTS];
    uint8_t phase, commanded_joints;
    uint16_t watchdog_ms, last_command;
    uint32_t now_us, unfed_us, ramp_left_us;
    size_t received;
    uint8_t input[KT_MAX_FRAME], output[KT_MAX_FRAME];
} kt_device;

/* Starts with torque off. Returns 0, and must not be followed by kt_poll, if the joint count does not fit. */
int kt_init(kt_device *device, const kt_board *board);

/* Measures every joint, runs the watchdog, handles one frame at most, and drives every joint. */
void kt_poll(kt_device *device);

#ifdef __cplusplus
}
#endif
#endif
