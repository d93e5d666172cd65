// Two geared DC motors on PWM-and-direction bridges, each with a potentiometer on its output shaft.
// Copy kilotick.h, kilotick_rules.h, kilotick_rules.c and kilotick_wire.c into this folder.
// The pins and the motor's figures are placeholders: replace them before you connect a motor.
#include <Arduino.h>

#include "kilotick.h"

const uint8_t JOINTS = 2;
const uint8_t PWM_PINS[JOINTS] = {5, 6}, DIRECTION_PINS[JOINTS] = {7, 8}, ANGLE_PINS[JOINTS] = {A0, A1};

const float RADIANS_PER_STEP = 5.236f / 1023;  // a 300 degree potentiometer on a 10-bit converter
const int RAIL_MARGIN = 4;                     // a broken wire pulls the reading to one end
const float STALL_TORQUE = 1.5f, NO_LOAD_SPEED = 6.0f;
const float FULL_DRIVE_ERROR = 0.2f;           // the stiffness that the simulator assumes
const float SPEED_FILTER_S = 0.01f;

const kt_limits LIMITS[JOINTS] = {
    {KT_POSITION, KT_FIXED(0.3), KT_FIXED(4.9), KT_FIXED(4.0), KT_FIXED(1.5)},
    {KT_POSITION, KT_FIXED(0.3), KT_FIXED(4.9), KT_FIXED(4.0), KT_FIXED(1.5)},
};

struct Motor {
    bool sensed;
    uint32_t sensed_at;
    float angle, speed, duty;
};

static Motor motors[JOINTS];
static kt_device device;

static uint32_t board_micros() { return micros(); }
static int read_byte() { return Serial.read(); }

// Serial.write waits for room, which never comes on a USB port whose host has stopped reading. The largest
// reply of two joints is 54 bytes, so it fits a 64-byte buffer.
static void write_bytes(const uint8_t *bytes, size_t size) {
    if ((size_t)Serial.availableForWrite() >= size) Serial.write(bytes, size);
}

static void measure(uint8_t joint, kt_reading *reading) {
    Motor &motor = motors[joint];
    const int steps = analogRead(ANGLE_PINS[joint]);
    const uint32_t now = micros();
    const bool sensed = steps >= RAIL_MARGIN && steps <= 1023 - RAIL_MARGIN;
    if (sensed) {
        const float angle = steps * RADIANS_PER_STEP, seconds = (now - motor.sensed_at) * 1e-6f;
        const float travelled = motor.speed * SPEED_FILTER_S + angle - motor.angle;
        motor.speed = motor.sensed ? travelled / (SPEED_FILTER_S + seconds) : 0;
        motor.angle = angle;
    }
    motor.sensed = sensed;
    motor.sensed_at = now;
    reading->position = KT_FIXED(motor.angle);
    reading->velocity = KT_FIXED(motor.speed);
    reading->torque = KT_FIXED(STALL_TORQUE * (motor.duty - motor.speed / NO_LOAD_SPEED));
    reading->faults = sensed ? 0 : KT_SILENT;
}

static void drive(uint8_t joint, uint8_t mode, kt_fixed goal, kt_fixed max_torque) {
    Motor &motor = motors[joint];
    const float error = (float)goal / KT_ONE - motor.angle, most = (float)max_torque / KT_ONE / STALL_TORQUE;
    // Without its sensor the loop would push on for ever.
    motor.duty = mode == KT_POSITION && motor.sensed ? constrain(error / FULL_DRIVE_ERROR, -most, most) : 0;
    digitalWrite(DIRECTION_PINS[joint], motor.duty > 0 ? HIGH : LOW);
    analogWrite(PWM_PINS[joint], (int)(255 * fabsf(motor.duty)));
}

const kt_board BOARD = {JOINTS, LIMITS, 0, board_micros, read_byte, write_bytes, measure, drive};

void setup() {
    for (uint8_t joint = 0; joint < JOINTS; joint++) {
        pinMode(PWM_PINS[joint], OUTPUT);
        pinMode(DIRECTION_PINS[joint], OUTPUT);
    }
    Serial.begin(115200);
    kt_init(&device, &BOARD);
}

void loop() { kt_poll(&device); }
