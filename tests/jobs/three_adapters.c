/* A stand-in for libfabric that passes the real one's first provider off as cxi, with three adapters: cxi0 and cxi1 of
 * 200 Gb/s, and cxi2 of 100 Gb/s. HIDDEN_ADAPTERS=N hides the first N. It prints the API version that it is asked for,
 * and whether a completion queue has a wait object. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function, version) ((__typeof__(function) *)dlvsym(dlopen("libfabric.so.1", RTLD_NOW), #function, version))

static char *real_name;
static struct fi_ops_fabric real_fabric;
static struct fi_ops_domain real_domain;

/* Claims to be a later release than any that Rankwise knows. */
uint32_t fi_version(void) { return FI_VERSION(2, 99); }

static int keep(struct fid *nic) { return 0; }

static int duplicate(struct fid *nic, int command, void *copy) {
    *(struct fid **)copy = nic;
    return 0;
}

/* An adapter's description, which all copies of an fi_info share. */
static struct fid_nic *describe(int adapter) {
    static struct fi_ops ops = {.size = sizeof ops, .close = keep, .control = duplicate};
    static struct fi_device_attr devices[] = {{.name = "cxi0"}, {.name = "cxi1"}, {.name = "cxi2"}};
    static struct fi_link_attr links[] = {{.speed = 200e9}, {.speed = 200e9}, {.speed = 100e9}};
    static struct fid_nic nics[3];
    nics[adapter] = (struct fid_nic){.fid.ops = &ops, .device_attr = &devices[adapter], .link_attr = &links[adapter]};
    return &nics[adapter];
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **found) {
    /* Layered providers search through this function too. */
    static int depth;
    if (depth++ == 0) printf("API %d.%d\n", FI_MAJOR(version), FI_MINOR(version));
    fflush(stdout);
    uint32_t newest = REAL(fi_version, "FABRIC_1.0")();
    int code = REAL(fi_getinfo, "FABRIC_1.3")(version < newest ? version : newest, node, service, flags, hints, found);
    if (--depth > 0 || code != 0) return code;

    struct fi_info *real = *found;
    const char *hidden = getenv("HIDDEN_ADAPTERS");
    real_name = real->fabric_attr->prov_name;
    *found = NULL;
    for (int adapter = hidden ? atoi(hidden) : 0; adapter < 3; adapter++) {
        struct fi_info *copy = fi_dupinfo(real);
        copy->fabric_attr->prov_name = strdup("cxi");
        copy->nic = describe(adapter);
        copy->next = *found;
        *found = copy;
    }
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **queue, void *context) {
    puts(attributes->wait_obj == FI_WAIT_NONE ? "no wait object" : "a wait object");
    fflush(stdout);
    return real_domain.cq_open(domain, attributes, queue, context);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
    static struct fi_ops_domain ours;
    int code = real_fabric.domain(fabric, info, domain, context);
    if (code != 0) return code;
    ours = real_domain = *(*domain)->ops;
    ours.cq_open = open_queue;
    (*domain)->ops = &ours;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context) {
    static struct fi_ops_fabric ours;
    struct fi_fabric_attr real = *attributes;
    real.prov_name = real_name;
    int code = REAL(fi_fabric, "FABRIC_1.1")(&real, fabric, context);
    if (code != 0) return code;
    ours = real_fabric = *(*fabric)->ops;
    ours.domain = open_domain;
    (*fabric)->ops = &ours;
    return 0;
}
