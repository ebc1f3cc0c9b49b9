// The same as PythonReader in reads.py, where `Reader` explains each method. Change the two together.
//
// With hundreds of streams, most of the time for a chunk goes to memory that is not in the processor's cache.
// So a held read makes no Python object until it is taken. It is appended to one block for its stream.
//
// A function that returns a pointer or a bool returns NULL or false when it has raised an exception.

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000  // one build serves Python 3.11 and later
#include <Python.h>

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#define BUFFER_BYTES 65536
#define MORE_TO_COME "}\n\n\r\n"
#define MORE_TO_COME_BYTES 5

// A read without its bytes.
typedef struct {
    long long arrived_us;
    long long earliest_us;
    int size;
    bool is_stamped;
} Read;

typedef struct {
    bool is_added;
    int room;
    long long drained_us;
    char *held;  // a Read and then its bytes, for each read that is held
    size_t held_size;
    size_t held_capacity;
} Stream;

typedef struct {
    PyObject_HEAD
    Stream *streams;  // by descriptor
    size_t stream_capacity;
    char buffer[BUFFER_BYTES];
} Reader;

// What all the reads of one call share.
typedef struct {
    long long since_us;
    long long epoch_us;
    long long began_us;
    PyObject *urgent;
} Call;

static long long microseconds(struct timespec time) {
    return time.tv_sec * 1000000LL + time.tv_nsec / 1000;
}

static long long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return microseconds(now);
}

static Stream *stream_of(Reader *reader, int descriptor) {
    bool is_in_table = descriptor >= 0 && (size_t)descriptor < reader->stream_capacity;
    if (!is_in_table || !reader->streams[descriptor].is_added) {
        PyErr_Format(PyExc_KeyError, "no socket with the descriptor %d was added", descriptor);
        return NULL;
    }
    return &reader->streams[descriptor];
}

static Stream *stream_in(Reader *reader, PyObject *arguments) {
    int descriptor;
    return PyArg_ParseTuple(arguments, "i", &descriptor) ? stream_of(reader, descriptor) : NULL;
}

static void clear(Stream *stream) {
    PyMem_Free(stream->held);
    *stream = (Stream){0};
}

static PyObject *as_tuple(Read read, const char *data) {
    PyObject *bytes = PyBytes_FromStringAndSize(data, read.size);
    PyObject *arrived = bytes ? PyLong_FromLongLong(read.arrived_us) : NULL;
    PyObject *earliest = arrived ? PyLong_FromLongLong(read.earliest_us) : NULL;
    PyObject *is_stamped = read.is_stamped ? Py_True : Py_False;
    PyObject *tuple = earliest ? PyTuple_Pack(4, bytes, arrived, earliest, is_stamped) : NULL;
    Py_XDECREF(bytes);
    Py_XDECREF(arrived);
    Py_XDECREF(earliest);
    return tuple;
}

// Takes over the reference to `item`, which is NULL if it could not be made.
static bool append(PyObject *list, PyObject *item) {
    bool is_done = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return is_done;
}

static bool hold(Stream *stream, Read read, const char *data) {
    size_t size = stream->held_size + sizeof read + read.size;
    if (size > stream->held_capacity) {
        size_t capacity = size + size / 2;
        char *held = PyMem_Realloc(stream->held, capacity);
        if (!held) {
            PyErr_NoMemory();
            return false;
        }
        stream->held = held;
        stream->held_capacity = capacity;
    }
    memcpy(stream->held + stream->held_size, &read, sizeof read);
    memcpy(stream->held + stream->held_size + sizeof read, data, read.size);
    stream->held_size = size;
    stream->room -= read.size;
    return true;
}

// The size of the result is 0 at the end of the stream, and -errno after an error.
static Read receive(int descriptor, char *data, const Call *call) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec))];
    struct iovec buffer = {.iov_base = data, .iov_len = BUFFER_BYTES};
    struct msghdr message = {
        .msg_iov = &buffer, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    int size = (int)recvmsg(descriptor, &message, MSG_DONTWAIT);
    if (size <= 0) {
        return (Read){.size = size < 0 ? -errno : 0};
    }
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (!header) {
        return (Read){.size = size, .arrived_us = now_us()};
    }
    struct timespec stamp;
    memcpy(&stamp, CMSG_DATA(header), sizeof stamp);
    long long arrived_us = microseconds(stamp) - call->epoch_us;
    if (arrived_us > call->began_us && arrived_us > now_us()) {  // the wall clock was stepped
        arrived_us = now_us();
    }
    return (Read){.size = size, .arrived_us = arrived_us, .is_stamped = true};
}

static bool ends_with_more_to_come(const char *data, int size) {
    int start = size - MORE_TO_COME_BYTES;
    return start >= 0 && memcmp(data + start, MORE_TO_COME, MORE_TO_COME_BYTES) == 0;
}

static bool read_socket(Reader *reader, int descriptor, const Call *call) {
    Stream *stream = stream_of(reader, descriptor);
    if (!stream) {
        return false;
    }
    char *data = reader->buffer;
    Read read = receive(descriptor, data, call);
    if (read.size == -EAGAIN) {
        return true;
    }
    if (read.size <= 0) {
        return append(call->urgent, Py_BuildValue("iNi", descriptor, as_tuple((Read){0}, ""), -read.size));
    }
    read.earliest_us = call->since_us > stream->drained_us ? call->since_us : stream->drained_us;
    if (read.size < BUFFER_BYTES) {
        stream->drained_us = call->began_us;
    }
    if (read.size < stream->room && ends_with_more_to_come(data, read.size)) {
        return hold(stream, read, data);
    }
    return append(call->urgent, Py_BuildValue("iNi", descriptor, as_tuple(read, data), 0));
}

static PyObject *reader_add(PyObject *self, PyObject *sock) {
    Reader *reader = (Reader *)self;
    int descriptor = PyObject_AsFileDescriptor(sock);
    if (descriptor < 0) {
        return NULL;
    }
    if ((size_t)descriptor >= reader->stream_capacity) {
        size_t capacity = 2 * (size_t)descriptor + 1;
        Stream *streams = PyMem_Realloc(reader->streams, capacity * sizeof(Stream));
        if (!streams) {
            return PyErr_NoMemory();
        }
        memset(streams + reader->stream_capacity, 0, (capacity - reader->stream_capacity) * sizeof(Stream));
        reader->streams = streams;
        reader->stream_capacity = capacity;
    }
    clear(&reader->streams[descriptor]);
    reader->streams[descriptor].is_added = true;
    Py_RETURN_NONE;
}

static PyObject *reader_remove(PyObject *self, PyObject *arguments) {
    Stream *stream = stream_in((Reader *)self, arguments);
    if (!stream) {
        return NULL;
    }
    clear(stream);
    Py_RETURN_NONE;
}

static PyObject *reader_set_room(PyObject *self, PyObject *arguments) {
    int descriptor, room;
    if (!PyArg_ParseTuple(arguments, "ii", &descriptor, &room)) {
        return NULL;
    }
    Stream *stream = stream_of((Reader *)self, descriptor);
    if (!stream) {
        return NULL;
    }
    stream->room = room;
    Py_RETURN_NONE;
}

static PyObject *reader_take(PyObject *self, PyObject *arguments) {
    Stream *stream = stream_in((Reader *)self, arguments);
    PyObject *reads = stream ? PyList_New(0) : NULL;
    if (!reads) {
        return NULL;
    }
    size_t offset = 0;
    while (offset < stream->held_size) {
        Read read;
        memcpy(&read, stream->held + offset, sizeof read);
        if (!append(reads, as_tuple(read, stream->held + offset + sizeof read))) {
            Py_DECREF(reads);
            return NULL;
        }
        offset += sizeof read + read.size;
    }
    stream->held_size = 0;
    stream->room = 0;
    return reads;
}

static PyObject *reader_drained_us(PyObject *self, PyObject *arguments) {
    Stream *stream = stream_in((Reader *)self, arguments);
    return stream ? PyLong_FromLongLong(stream->drained_us) : NULL;
}

static PyObject *reader_read(PyObject *self, PyObject *arguments) {
    PyObject *ready;
    Call call = {.began_us = now_us()};
    if (!PyArg_ParseTuple(arguments, "O!LL", &PyList_Type, &ready, &call.since_us, &call.epoch_us)) {
        return NULL;
    }
    call.urgent = PyList_New(0);
    for (Py_ssize_t index = 0; call.urgent && index < PyList_Size(ready); index++) {
        int descriptor, events;
        bool is_event = PyArg_ParseTuple(PyList_GetItem(ready, index), "ii", &descriptor, &events);
        if (!is_event || !read_socket((Reader *)self, descriptor, &call)) {
            Py_CLEAR(call.urgent);
        }
    }
    return call.urgent;
}

static void reader_free(PyObject *self) {
    Reader *reader = (Reader *)self;
    PyObject *type = (PyObject *)Py_TYPE(self);
    for (size_t descriptor = 0; descriptor < reader->stream_capacity; descriptor++) {
        clear(&reader->streams[descriptor]);
    }
    PyMem_Free(reader->streams);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"add", reader_add, METH_O, NULL},
    {"remove", reader_remove, METH_VARARGS, NULL},
    {"set_room", reader_set_room, METH_VARARGS, NULL},
    {"take", reader_take, METH_VARARGS, NULL},
    {"drained_us", reader_drained_us, METH_VARARGS, NULL},
    {"read", reader_read, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, reader_free}, {0, NULL}};
static PyType_Spec reader_spec = {
    .name = "dayzero.load.client.compiled_reads.CompiledReader",
    .basicsize = sizeof(Reader),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "compiled_reads", .m_size = -1};

PyMODINIT_FUNC PyInit_compiled_reads(void) {
    PyObject *module = PyModule_Create(&definition);
    PyObject *type = module ? PyType_FromSpec(&reader_spec) : NULL;
    if (!type || PyModule_AddObjectRef(module, "CompiledReader", type) != 0) {
        Py_CLEAR(module);
    }
    Py_XDECREF(type);
    return module;
}
