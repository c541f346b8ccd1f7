/* JSON, read in place. No tree is built, so unknown keys and large schemas cost no memory
 * (CONFIG-UNKNOWN, CONFIG-SIZE). */
#ifndef JSON_H
#define JSON_H

#include <stdbool.h>
#include <stddef.h>

enum { JSON_MAX_BYTES = 256 << 20 }; /* SEC-BOUNDS */

/* A value's first character, in text that has been checked. NULL is an absent value, and every
 * function that takes a Json accepts it. */
typedef const char *Json;

/* The root object of a text with a zero at text[size], or of a file. Both fail on anything else. */
Json json_parse(const char *text, size_t size);
Json json_load(const char *path);

Json json_get(Json object, const char *key);
Json json_at(Json list, int index);
int json_length(Json list);
bool json_is(Json value, const char *string);

/* Copies a string as it is written, escapes included. False if it is none, or does not fit. */
bool json_string(Json value, char *out, size_t room);

/* These fail, naming the key, if its value is absent or unfit. */
int json_int(Json object, const char *key, int low, int high);
bool json_bool(Json object, const char *key);

#endif
