/* A stand-in for libfabric that passes everything on to the real one, but joins a collective group as the cxi provider does:
 *
 * - The call stores null, and keeps the address at which it did so.
 * - The group is stored there only when the event queue gives the join's completion.
 * - Until then, another join gets FI_EAGAIN. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

/* Gives an object a copy of one of its tables, in which `function` is `ours`. The provider's is kept in `theirs`. */
#define REPLACE(table, function, ours, theirs)                                                                         \
    do {                                                                                                               \
        table = memcpy(malloc(table->size), table, table->size);                                                       \
        theirs = table->function;                                                                                      \
        table->function = ours;                                                                                        \
    } while (0)

static struct fi_ops_fabric real_fabric;
static struct fi_ops_domain real_domain;
static struct fi_ops_cm real_cm;
static struct fi_ops_eq real_eq;
static struct fid_mc *joining, **destination;

static int join(struct fid_ep *endpoint, const void *address, uint64_t flags, struct fid_mc **group, void *context) {
    *group = NULL;
    if (destination) return -FI_EAGAIN;
    int code = real_cm.join(endpoint, address, flags, &joining, context);
    if (code == 0) destination = group;
    return code;
}

static ssize_t read_event(struct fid_eq *queue, uint32_t *event, void *entry, size_t length, uint64_t flags) {
    ssize_t code = real_eq.read(queue, event, entry, length, flags);
    if (code >= 0 && *event == FI_JOIN_COMPLETE) {
        *destination = joining;
        destination = NULL;
    }
    return code;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint, void *context) {
    int code = real_domain.endpoint(domain, info, endpoint, context);
    if (code == 0) REPLACE((*endpoint)->cm, join, join, real_cm.join);
    return code;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
    int code = real_fabric.domain(fabric, info, domain, context);
    if (code == 0) REPLACE((*domain)->ops, endpoint, open_endpoint, real_domain.endpoint);
    return code;
}

static int open_queue(struct fid_fabric *fabric, struct fi_eq_attr *attributes, struct fid_eq **queue, void *context) {
    int code = real_fabric.eq_open(fabric, attributes, queue, context);
    if (code == 0) REPLACE((*queue)->ops, read, read_event, real_eq.read);
    return code;
}

int fi_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context) {
    /* The provider opens fabrics of its own through this function, inside the first call and later. */
    static int calls;
    int is_first = calls++ == 0;
    __typeof__(fi_fabric) *real = dlvsym(dlopen("libfabric.so.1", RTLD_NOW), "fi_fabric", "FABRIC_1.1");
    int code = real(attributes, fabric, context);
    if (code == 0 && is_first) {
        REPLACE((*fabric)->ops, domain, open_domain, real_fabric.domain);
        REPLACE((*fabric)->ops, eq_open, open_queue, real_fabric.eq_open);
    }
    return code;
}
