/* SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0 */
/*
 * The verbs that ib_ipoib needs to make a netdev and to set it up and down. Nothing is
 * ever sent. Where a verb's last arguments differ between kernels, it leaves them out.
 */
#include <linux/version.h>
#include <rdma/ib_verbs.h>

/* Its width depends on the kernel. */
typedef typeof(((struct ib_device *)0)->phys_port_cnt) port_t;

struct stub_pd {
	struct ib_pd ibpd;
};

struct stub_qp {
	struct ib_qp ibqp;
};

/* It holds the receives that were posted, and completes them once their queue pair has failed. */
struct stub_cq {
	struct ib_cq ibcq;
	u64 posted[1024];
	int count;
	bool flushing;
};

static struct stub_cq *to_stub_cq(struct ib_cq *cq)
{
	return container_of(cq, struct stub_cq, ibcq);
}

static int succeed(void)
{
	return 0;
}

static int stub_query_pkey(struct ib_device *ibdev, port_t port, u16 index, u16 *pkey)
{
	*pkey = 0xffff;
	return 0;
}

static int stub_query_gid(struct ib_device *ibdev, port_t port, int index, union ib_gid *gid)
{
	gid->global.subnet_prefix = index ? 0 : cpu_to_be64(0xfe80ULL << 48);
	gid->global.interface_id = index ? 0 : ibdev->node_guid;
	return 0;
}

static struct ib_mr *stub_get_mr(void)
{
	return kzalloc(sizeof(struct ib_mr), GFP_KERNEL) ?: ERR_PTR(-ENOMEM);
}

static int stub_free_mr(struct ib_mr *mr)
{
	kfree(mr);
	return 0;
}

/* As on a real card, a netdev that is made anew has another number, and so another address. */
static u32 next_qp_number(void)
{
	static atomic_t last = ATOMIC_INIT(0x40);

	return atomic_inc_return(&last);
}

#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 15, 0)
static struct ib_qp *stub_create_qp(void)
{
	struct ib_qp *qp = kzalloc(sizeof(*qp), GFP_KERNEL);

	if (!qp)
		return ERR_PTR(-ENOMEM);
	qp->qp_num = next_qp_number();
	return qp;
}

static int stub_destroy_qp(struct ib_qp *qp)
{
	kfree(qp);
	return 0;
}
#else
static int stub_create_qp(struct ib_qp *qp)
{
	qp->qp_num = next_qp_number();
	return 0;
}

#define stub_destroy_qp succeed
#endif

static int stub_modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	if (mask & IB_QP_STATE)
		to_stub_cq(qp->recv_cq)->flushing = attr->qp_state == IB_QPS_ERR;
	return 0;
}

static int stub_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct stub_cq *cq = to_stub_cq(qp->recv_cq);

	if (cq->count == ARRAY_SIZE(cq->posted))
		return -ENOMEM;
	cq->posted[cq->count++] = wr->wr_id;
	return 0;
}

static int stub_poll_cq(struct ib_cq *ibcq, int most, struct ib_wc *wc)
{
	struct stub_cq *cq = to_stub_cq(ibcq);
	int n = 0;

	while (cq->flushing && cq->count && n < most)
		wc[n++] = (struct ib_wc){ .wr_id = cq->posted[--cq->count], .status = IB_WC_WR_FLUSH_ERR };
	return n;
}

static const struct ib_device_ops infiniband_ops = {
	.query_pkey = stub_query_pkey,
	.query_gid = stub_query_gid,
	.alloc_pd = (void *)succeed,
	.dealloc_pd = (void *)succeed,
	.get_dma_mr = (void *)stub_get_mr,
	.reg_user_mr = (void *)stub_get_mr,
	.dereg_mr = (void *)stub_free_mr,
	.create_cq = (void *)succeed,
	.destroy_cq = (void *)succeed,
	.req_notify_cq = (void *)succeed,
	.poll_cq = stub_poll_cq,
	.create_qp = (void *)stub_create_qp,
	.destroy_qp = (void *)stub_destroy_qp,
	.modify_qp = stub_modify_qp,
	.post_send = (void *)succeed,
	.post_recv = stub_post_recv,
	INIT_RDMA_OBJ_SIZE(ib_pd, stub_pd, ibpd),
	INIT_RDMA_OBJ_SIZE(ib_cq, stub_cq, ibcq),
#if LINUX_VERSION_CODE >= KERNEL_VERSION(5, 15, 0)
	INIT_RDMA_OBJ_SIZE(ib_qp, stub_qp, ibqp),
#endif
};
