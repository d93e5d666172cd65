/* Frames in and out: byte stuffing, the checksum, and the fields of each message. */
#include "kilotick_rules.h"

enum { HELLO = 1, SETUP, ARM, POLL, COMMAND, HOLD, RELEASE, REPORT, REPLY = 0x80 };
enum { VERSION = 1, HEADER_SIZE = 4, CRC_SIZE = 4, WATCHDOG_SIZE = 2, LIMITS_SIZE = 17, GOAL_SIZE = 4 };
enum { FULL_RUN = 0xFF };
#define CRC_START 0xFFFFFFFFUL

/* A frame being written. Bytes are stuffed and summed as they come, so one buffer is enough. */
typedef struct {
    uint8_t *code, *next;
    uint32_t crc;
} writer;

static uint32_t crc_step(uint32_t crc, uint8_t byte) {
    static const uint32_t nibbles[16] = {
        0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4, 0x4DB26158, 0x5005713C,
        0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C, 0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
    crc ^= byte;
    crc = (crc >> 4) ^ nibbles[crc & 15];
    return (crc >> 4) ^ nibbles[crc & 15];
}

static void end_run(writer *out) {
    *out->code = (uint8_t)(out->next - out->code);
    out->code = out->next++;
}

static void put(writer *out, uint32_t value, int size) {
    for (; size > 0; size--, value >>= 8) {
        uint8_t byte = (uint8_t)value;
        out->crc = crc_step(out->crc, byte);
        if (byte) *out->next++ = byte;
        if (!byte || out->next - out->code == FULL_RUN) end_run(out);
    }
}

static void put_fixed(writer *out, kt_fixed value) { put(out, (uint32_t)value, 4); }

/* IEEE 754 half precision, rounded to nearest with ties to even. Its smallest step is 2^-24. */
static void put_half(writer *out, kt_fixed value) {
    uint32_t digits = value < 0 ? 0 - (uint32_t)value : (uint32_t)value;
    uint32_t exponent = 8, dropped = 0, half_way = 0;
    if (digits >= 2048) {
        uint32_t shift = 1;
        while (digits >> shift >= 2048) shift++;
        half_way = (uint32_t)1 << (shift - 1);
        dropped = digits & (2 * half_way - 1);
        digits >>= shift;
        exponent += shift;
    }
    for (; digits < 1024 && exponent > 0; exponent--) digits <<= 1;
    if (dropped > half_way || (dropped && dropped == half_way && (digits & 1))) digits++;
    put(out, (value < 0 ? 0x8000U : 0U) + (exponent << 10) + digits, 2);
}

static void put_limits(writer *out, const kt_limits *limits) {
    put(out, limits->modes, 1);
    put_fixed(out, limits->lower);
    put_fixed(out, limits->upper);
    put_fixed(out, limits->max_speed);
    put_fixed(out, limits->max_torque);
}

static uint16_t get16(const uint8_t *bytes) { return (uint16_t)(bytes[0] | (uint16_t)bytes[1] << 8); }
static uint32_t get32(const uint8_t *bytes) { return get16(bytes) | (uint32_t)get16(bytes + 2) << 16; }

static kt_fixed get_fixed(const uint8_t *bytes) {
    uint32_t bits = get32(bytes);
    return bits <= KT_NO_UPPER ? (kt_fixed)bits : -(kt_fixed)~bits - 1;
}

static void put_description(writer *out, const kt_device *device) {
    put(out, VERSION, 1);
    for (uint8_t index = 0; index < device->board->joint_count; index++) {
        const kt_joint *joint = &device->joints[index];
        put_limits(out, &device->board->limits[index]);
        put(out, kt_faults(joint), 1);
        put(out, joint->reading.centivolts, 2);
        put(out, joint->reading.celsius, 1);
    }
}

static void put_joints(writer *out, const kt_device *device, uint8_t kind, uint8_t count) {
    put(out, device->now_us, 4);
    put(out, device->last_command, 2);
    put(out, device->phase, 1);
    for (const kt_joint *joint = device->joints; joint < device->joints + count; joint++) {
        put(out, kt_faults(joint), 1);
        if (kind == POLL) {
            put_fixed(out, joint->reading.position);
            put_half(out, joint->reading.velocity);
            put_half(out, joint->reading.torque);
        } else {
            put(out, joint->mode, 1);
            put_fixed(out, kt_goal(device, joint));
            put_fixed(out, joint->reading.position);
        }
    }
}

static void reply(kt_device *device, uint8_t kind, uint16_t sequence, uint8_t count) {
    writer out = {device->output + 1, device->output + 2, CRC_START};
    put(&out, kind | (uint32_t)REPLY, 1);
    put(&out, sequence, 2);
    put(&out, count, 1);
    if (kind == HELLO) {
        put_description(&out, device);
    } else if (kind == SETUP) {
        put(&out, device->watchdog_ms, WATCHDOG_SIZE);
        for (uint8_t index = 0; index < count; index++) put_limits(&out, &device->joints[index].setup);
    } else {
        put_joints(&out, device, kind, count);
    }
    put(&out, ~out.crc, CRC_SIZE);
    end_run(&out);
    device->output[0] = *out.code = 0;
    device->board->write(device->output, (size_t)(out.next - device->output));
}

static void set_up(kt_device *device, uint8_t count, const uint8_t *body) {
    device->commanded_joints = count;
    device->watchdog_ms = get16(body);
    for (uint8_t index = 0; index < device->board->joint_count; index++) {
        kt_joint *joint = &device->joints[index];
        if (index < count) {
            const uint8_t *at = body + WATCHDOG_SIZE + index * LIMITS_SIZE;
            kt_limits asked = {*at, get_fixed(at + 1), get_fixed(at + 5),
                               get_fixed(at + 9), get_fixed(at + 13)};
            kt_set_up(joint, &device->board->limits[index], &asked);
        } else {
            joint->setup.modes = KT_OFF;
        }
    }
}

static int well_formed(uint8_t kind, size_t count, size_t size) {
    if (kind == SETUP) return size == WATCHDOG_SIZE + count * LIMITS_SIZE;
    if (kind == COMMAND) return size == count * GOAL_SIZE;
    if (kind == HOLD) return size == count * GOAL_SIZE || !size;
    if (kind == RELEASE) return size == GOAL_SIZE || !size;
    return kind >= ARM && kind <= REPORT && !size;
}

static void obey(kt_device *device, const uint8_t *message, size_t body_size) {
    const uint8_t kind = message[0], count = message[3], *body = message + HEADER_SIZE;
    const uint16_t sequence = get16(message + 1);
    const int running = device->phase == KT_RUNNING;
    if (kind == HELLO) {
        reply(device, kind, sequence, device->board->joint_count);
        return;
    }
    if (count < 1 || count > device->board->joint_count || !well_formed(kind, count, body_size)) return;
    if (kind == COMMAND) {
        if (!running || count != device->commanded_joints || sequence == device->last_command) return;
        device->last_command = sequence;
        device->unfed_us = 0;
        for (uint8_t index = 0; index < count; index++)
            kt_command(&device->joints[index], get_fixed(body + index * GOAL_SIZE));
        return;
    }
    if (kind == HOLD && running) {
        kt_stop(device, KT_HOLDING);
        for (size_t index = 0; index < body_size / GOAL_SIZE; index++)
            kt_hold_at(&device->joints[index], get_fixed(body + index * GOAL_SIZE));
    }
    if (kind == SETUP && !running) set_up(device, count, body);
    if (kind == ARM) kt_arm(device);
    if (kind == RELEASE && !body_size) kt_release(device);
    if (kind == RELEASE && body_size && !running && get32(body) < count) device->joints[get32(body)].mode = KT_OFF;
    reply(device, kind, sequence, count);
}

/* Undoes the stuffing in place, and returns the new size, or 0 if the last run is cut short. */
static size_t unstuff(uint8_t *bytes, size_t size) {
    size_t from = 0, to = 0;
    while (from < size) {
        size_t code = bytes[from++];
        if (code - 1 > size - from) return 0;
        for (size_t copied = 1; copied < code; copied++) bytes[to++] = bytes[from++];
        if (code != FULL_RUN && from < size) bytes[to++] = 0;
    }
    return to;
}

static void take_frame(kt_device *device) {
    size_t size = device->received < KT_MAX_FRAME ? unstuff(device->input, device->received) : 0;
    uint32_t crc = CRC_START;
    device->received = 0;
    if (size < HEADER_SIZE + CRC_SIZE) return;
    size -= CRC_SIZE;
    for (size_t at = 0; at < size; at++) crc = crc_step(crc, device->input[at]);
    if (~crc == get32(device->input + size)) obey(device, device->input, size - HEADER_SIZE);
}

void kt_poll(kt_device *device) {
    const kt_board *board = device->board;
    kt_sense(device);
    /* The bound keeps endless noise from starving the watchdog. */
    for (size_t taken = 0; taken < KT_MAX_FRAME; taken++) {
        int byte = board->read_byte();
        if (byte < 0) break;
        if (byte == 0 && device->received) {
            take_frame(device);
            break;
        }
        if (byte && device->received < KT_MAX_FRAME) device->input[device->received++] = (uint8_t)byte;
    }
    for (uint8_t index = 0; index < board->joint_count; index++) {
        const kt_joint *joint = &device->joints[index];
        board->drive(index, joint->mode, kt_goal(device, joint), joint->setup.max_torque);
    }
}
