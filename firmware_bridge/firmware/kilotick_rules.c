/* What the motors may do: phases, the watchdog, alarms and limits. */
#include "kilotick_rules.h"

#define MICROS 1000000UL

static kt_fixed least(kt_fixed a, kt_fixed b) { return a < b ? a : b; }
static kt_fixed most(kt_fixed a, kt_fixed b) { return a > b ? a : b; }
static kt_fixed clamp(kt_fixed value, kt_fixed low, kt_fixed high) { return least(most(value, low), high); }

static uint32_t microseconds(uint16_t milliseconds) { return (uint32_t)milliseconds * 1000; }

static uint64_t full_travel(const kt_device *device, const kt_joint *joint) {
    return (uint64_t)joint->setup.max_speed * microseconds(device->watchdog_ms);
}

static void hold_if_torqued(kt_joint *joint) {
    if (joint->mode == KT_TORQUE) {
        joint->mode = KT_POSITION;
        joint->target = joint->reading.position;
    }
}

/* A goal that starts outside the range may stay there or come back, and go no further out. */
static void steer(kt_joint *joint, kt_fixed goal) {
    kt_fixed from = joint->target;
    kt_fixed to = clamp(goal, least(joint->setup.lower, from), most(joint->setup.upper, from));
    int64_t step = (int64_t)to - from;
    int64_t distance = step < 0 ? -step : step;
    if ((uint64_t)distance * MICROS > joint->travel) distance = (int64_t)(joint->travel / MICROS);
    joint->target = (kt_fixed)(step < 0 ? from - distance : from + distance);
    joint->travel -= (uint64_t)distance * MICROS;
}

int kt_init(kt_device *device, const kt_board *board) {
    if (board->joint_count < 1 || board->joint_count > KT_MAX_JOINTS) return 0;
    /* Volatile, or the compiler would call memset. */
    for (size_t at = 0; at < sizeof *device; at++) ((volatile uint8_t *)device)[at] = 0;
    device->board = board;
    device->now_us = board->micros();
    for (uint8_t index = 0; index < board->joint_count; index++) {
        device->joints[index].setup = board->limits[index];
        device->joints[index].setup.modes = KT_OFF;
    }
    return 1;
}

void kt_sense(kt_device *device) {
    const kt_board *board = device->board;
    uint32_t elapsed = board->micros() - device->now_us;
    device->now_us += elapsed;
    device->ramp_left_us -= elapsed < device->ramp_left_us ? elapsed : device->ramp_left_us;
    for (uint8_t index = 0; index < board->joint_count; index++) {
        kt_joint *joint = &device->joints[index];
        uint64_t full = full_travel(device, joint);
        board->measure(index, &joint->reading);
        joint->travel += (uint64_t)joint->setup.max_speed * elapsed;
        if (joint->travel > full) joint->travel = full;
        if (joint->mode != KT_OFF && (joint->reading.faults & ~KT_SILENT)) {
            joint->latched_faults = (uint8_t)(joint->reading.faults & ~KT_SILENT);
            joint->mode = KT_OFF;
        } else if (joint->reading.faults) {
            hold_if_torqued(joint);
            if (joint->mode == KT_VELOCITY) joint->target = 0;
        }
    }
    if (device->phase != KT_RUNNING) return;
    if (elapsed >= microseconds(device->watchdog_ms) - device->unfed_us) kt_stop(device, KT_TRIPPED);
    else device->unfed_us += elapsed;
}

uint8_t kt_faults(const kt_joint *joint) { return joint->reading.faults | joint->latched_faults; }

kt_fixed kt_goal(const kt_device *device, const kt_joint *joint) {
    const kt_limits *setup = &joint->setup;
    kt_fixed target = joint->target, position = joint->reading.position, velocity = joint->reading.velocity;
    if (joint->mode == KT_OFF) return 0;
    if (joint->mode == KT_POSITION) return target;
    if (target > 0 ? position > setup->upper : position < setup->lower) return 0;
    if (joint->mode == KT_TORQUE && (target > 0 ? velocity > setup->max_speed : velocity < -setup->max_speed))
        return 0;
    if (device->phase == KT_RUNNING) return target;
    if (!device->ramp_left_us) return 0;
    return (kt_fixed)((int64_t)target * device->ramp_left_us / microseconds(device->board->stop_ms));
}

/* Takes the narrower of each limit. A request that makes no sense leaves the joint unused. */
void kt_set_up(kt_joint *joint, const kt_limits *allowed, const kt_limits *asked) {
    uint8_t mode = asked->modes, needed = mode == KT_TORQUE ? KT_TORQUE | KT_POSITION : mode;
    int known = mode == KT_POSITION || mode == KT_VELOCITY || mode == KT_TORQUE;
    kt_limits narrowed = {mode, most(asked->lower, allowed->lower), least(asked->upper, allowed->upper),
                          least(asked->max_speed, allowed->max_speed),
                          least(asked->max_torque, allowed->max_torque)};
    int sensible = narrowed.lower < narrowed.upper && narrowed.max_speed > 0 && narrowed.max_torque > 0;
    if (known && (allowed->modes & needed) == needed && sensible) joint->setup = narrowed;
    else joint->setup.modes = KT_OFF;
}

void kt_arm(kt_device *device) {
    kt_joint *end = device->joints + device->board->joint_count;
    if (device->phase == KT_RUNNING || !device->watchdog_ms) return;
    for (kt_joint *joint = device->joints; joint < end; joint++)
        if (joint->setup.modes != KT_OFF && kt_faults(joint)) return;
    device->phase = KT_RUNNING;
    device->unfed_us = 0;
    device->last_command = 0;
    for (kt_joint *joint = device->joints; joint < end; joint++) {
        if (joint->setup.modes == KT_VELOCITY) {
            joint->mode = KT_VELOCITY;
        } else if (joint->setup.modes != KT_OFF && joint->mode != KT_POSITION) {
            /* A joint that holds already keeps its goal: its measured position has sagged below that. */
            joint->mode = KT_POSITION;
            joint->target = joint->reading.position;
        }
        if (joint->mode == KT_VELOCITY) joint->target = 0;
        joint->travel = full_travel(device, joint);
    }
}

void kt_command(kt_joint *joint, kt_fixed goal) {
    const kt_limits *setup = &joint->setup;
    if (setup->modes == KT_OFF || joint->mode == KT_OFF || kt_faults(joint)) return;
    if (setup->modes == KT_POSITION) {
        steer(joint, goal);
    } else {
        kt_fixed limit = setup->modes == KT_VELOCITY ? setup->max_speed : setup->max_torque;
        joint->mode = setup->modes;
        joint->target = clamp(goal, -limit, limit);
    }
}

/* Forgetting the watchdog time means that only a new set-up lets the board be armed again. */
void kt_stop(kt_device *device, uint8_t phase) {
    device->phase = phase;
    device->watchdog_ms = 0;
    device->ramp_left_us = microseconds(device->board->stop_ms);
    for (uint8_t index = 0; index < device->board->joint_count; index++)
        hold_if_torqued(&device->joints[index]);
}

void kt_hold_at(kt_joint *joint, kt_fixed position) {
    if (joint->setup.modes != KT_OFF && joint->mode == KT_POSITION && !kt_faults(joint))
        steer(joint, position);
}

void kt_release(kt_device *device) {
    device->phase = KT_IDLE;
    device->watchdog_ms = 0;
    for (uint8_t index = 0; index < device->board->joint_count; index++) {
        device->joints[index].mode = KT_OFF;
        device->joints[index].latched_faults = 0;
    }
}
