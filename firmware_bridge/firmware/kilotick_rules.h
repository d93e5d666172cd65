/* Between the wire (kilotick_wire.c) and the rules (kilotick_rules.c). A board has no need of this file. */
#ifndef KILOTICK_RULES_H
#define KILOTICK_RULES_H

#include "kilotick.h"

void kt_sense(kt_device *device);
uint8_t kt_faults(const kt_joint *joint);
kt_fixed kt_goal(const kt_device *device, const kt_joint *joint);

void kt_set_up(kt_joint *joint, const kt_limits *allowed, const kt_limits *asked);
void kt_arm(kt_device *device);
void kt_command(kt_joint *joint, kt_fixed goal);
void kt_stop(kt_device *device, uint8_t phase);
void kt_hold_at(kt_joint *joint, kt_fixed position);
void kt_release(kt_device *device);

#endif
