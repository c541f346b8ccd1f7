#include "json.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "process.h"

enum { MAX_DEPTH = 5000 }; /* Far beyond any schema (CONFIG-SCHEMAS), and well within the stack. */

static const char *skip_space(const char *p)
{
    return p + strspn(p, " \t\r\n");
}

/* These two give the first character after the value and its trailing space, or NULL. */
static const char *skip_string(const char *p)
{
    if (*p != '"')
        return NULL;
    for (p++; *p != '"'; p++)
        if (!*p || (*p == '\\' && !*++p))
            return NULL;
    return skip_space(p + 1);
}

static const char *skip_value(const char *p, int depth)
{
    if (*p == '"')
        return skip_string(p);
    if (*p != '{' && *p != '[') {
        /* A number or a word. Its spelling matters only if somebody asks for it. */
        size_t length = strcspn(p, " \t\r\n,:{}[]\"");
        return length ? skip_space(p + length) : NULL;
    }
    if (depth == MAX_DEPTH)
        return NULL;
    char close = *p == '{' ? '}' : ']';
    p = skip_space(p + 1);
    for (bool first = true; *p != close; first = false) {
        if (!first && *p++ != ',')
            return NULL;
        p = skip_space(p);
        if (close == '}' && (!(p = skip_string(p)) || *p++ != ':'))
            return NULL;
        if (!(p = skip_value(skip_space(p), depth + 1)))
            return NULL;
    }
    return skip_space(p + 1);
}

Json json_parse(const char *text, size_t size)
{
    Json root = skip_space(text);
    if (*root != '{' || skip_value(root, 0) != text + size)
        fail("the config is not a JSON object");
    return root;
}

/* Little-endian UTF-16 to UTF-8. `out` has room for three bytes a unit. Gives the bytes written. */
static size_t from_utf16(const unsigned char *in, size_t units, char *out)
{
    static const unsigned char lead[] = {0x00, 0xC0, 0xE0, 0xF0};
    size_t size = 0;
    for (; units; units--, in += 2) {
        unsigned long c = in[0] | in[1] << 8;
        if (c >> 10 == 0x36 && units > 1 && in[3] >> 2 == 0x37) { /* a surrogate pair */
            c = 0x10000 + ((c & 0x3FF) << 10 | (in[3] & 3) << 8 | in[2]);
            units--;
            in += 2;
        }
        int more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
        out[size++] = (char)(lead[more] | c >> 6 * more);
        while (more--)
            out[size++] = (char)(0x80 | (c >> 6 * more & 0x3F));
    }
    return size;
}

Json json_load(const char *path)
{
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status))
        fail("cannot read %s: %s", path, strerror(errno));
    if (status.st_size > JSON_MAX_BYTES)
        fail("%s is larger than %d bytes", path, JSON_MAX_BYTES);
    char *text = resize(NULL, (size_t)status.st_size + 1);
    size_t size = fread(text, 1, (size_t)status.st_size, file);
    fclose(file);

    if (size >= 2 && !memcmp(text, "\xFF\xFE", 2)) { /* CONFIG-TEXT */
        char *wide = text;
        text = resize(NULL, size / 2 * 3);
        size = from_utf16((unsigned char *)wide + 2, size / 2 - 1, text);
        free(wide);
    }
    text[size] = 0;
    return json_parse(text, size);
}

/* The first key or element within a container, and the one that follows a value. */
static Json first(Json container, char open)
{
    if (!container || *container != open)
        return NULL;
    Json p = skip_space(container + 1);
    return *p == '}' || *p == ']' ? NULL : p;
}

static Json next(Json value)
{
    Json p = skip_value(value, 0);
    return *p == ',' ? skip_space(p + 1) : NULL;
}

Json json_get(Json object, const char *key)
{
    for (Json name = first(object, '{'); name;) {
        Json value = skip_space(skip_string(name) + 1);
        if (json_is(name, key))
            return value;
        name = next(value);
    }
    return NULL;
}

Json json_at(Json list, int index)
{
    Json value = first(list, '[');
    while (value && index--)
        value = next(value);
    return value;
}

int json_length(Json list)
{
    int length = 0;
    for (Json value = first(list, '['); value; value = next(value))
        length++;
    return length;
}

bool json_is(Json value, const char *string)
{
    size_t length = strlen(string);
    return value && *value == '"' && !strncmp(value + 1, string, length) && value[length + 1] == '"';
}

bool json_string(Json value, char *out, size_t room)
{
    if (!value || *value != '"')
        return false;
    size_t length = 0;
    while (value[length + 1] != '"')
        length += value[length + 1] == '\\' ? 2 : 1;
    if (length >= room)
        return false;
    memcpy(out, value + 1, length);
    out[length] = 0;
    return true;
}

int json_int(Json object, const char *key, int low, int high)
{
    /* The engine holds every number as a double, so read it as one. */
    Json value = json_get(object, key);
    char *end = NULL;
    double number = value ? strtod(value, &end) : 0;
    if (end == value || !strchr(" \t\r\n,}", *end) || !(number >= low && number <= high) || number != (int)number)
        fail("the config needs %s, a whole number from %d to %d", key, low, high);
    return (int)number;
}

bool json_bool(Json object, const char *key)
{
    Json value = json_get(object, key);
    if (!value || (strncmp(value, "true", 4) && strncmp(value, "false", 5)))
        fail("the config needs %s, true or false", key);
    return *value == 't';
}
