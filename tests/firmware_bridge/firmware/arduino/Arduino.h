// Declares the part of the Arduino API that the example uses, so that a host compiler can check the sketch.
#include <math.h>
#include <stddef.h>
#include <stdint.h>

enum { LOW = 0, HIGH = 1, OUTPUT = 1, A0 = 14, A1 = 15 };
unsigned long micros();
int analogRead(uint8_t pin);
void analogWrite(uint8_t pin, int value);
void digitalWrite(uint8_t pin, uint8_t level);
void pinMode(uint8_t pin, uint8_t mode);
float constrain(float value, float low, float high);

extern struct SerialPort {
    void begin(unsigned long baud);
    int read();
    int availableForWrite();
    size_t write(const uint8_t *bytes, size_t size);
} Serial;
