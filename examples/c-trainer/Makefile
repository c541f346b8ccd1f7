BUILD ?= .
CFLAGS ?= -O2
STRICT = -std=c11 -D_POSIX_C_SOURCE=200809L -Wall -Wextra -Werror -pthread
SOURCES = main.c train.c learn.c socket.c shm.c config.c buffer.c json.c process.c

ifeq ($(shell uname),Linux)
# Before 2.34, glibc keeps shm_open apart.
LDLIBS += -lrt
endif

$(BUILD)/c-trainer: $(SOURCES) $(wildcard *.h) Makefile
	mkdir -p "$(BUILD)"
	$(CC) $(STRICT) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o "$@" $(SOURCES) $(LDLIBS)

clean:
	rm -f "$(BUILD)/c-trainer"

.PHONY: clean
