BEGIN;
INSERT INTO auth_group ("id","name") VALUES
('1','operator'),
('2','on-call'),
('3','approver'),
('4','read-only'),
('5','administrator');
INSERT INTO auth_group_permissions ("id","group_id","permission_id") VALUES
('1','1','41'),
('2','1','42'),
('3','1','43'),
('4','1','44'),
('5','1','45'),
('6','1','46'),
('7','1','47'),
('8','1','49'),
('9','2','41'),
('10','2','42'),
('11','2','43'),
('12','2','44'),
('13','2','45'),
('14','2','46'),
('15','2','47'),
('16','2','48'),
('17','2','49'),
('18','2','51'),
('19','3','41'),
('20','3','42'),
('21','3','43'),
('22','3','44'),
('23','3','50'),
('24','4','41'),
('25','5','41'),
('26','5','51'),
('27','5','52');
INSERT INTO auth_permission ("id","name","content_type_id","codename") VALUES
('1','Can add permission','1','add_permission'),
('2','Can change permission','1','change_permission'),
('3','Can delete permission','1','delete_permission'),
('4','Can view permission','1','view_permission'),
('5','Can add group','2','add_group'),
('6','Can change group','2','change_group'),
('7','Can delete group','2','delete_group'),
('8','Can view group','2','view_group'),
('9','Can add user','3','add_user'),
('10','Can change user','3','change_user'),
('11','Can delete user','3','delete_user'),
('12','Can view user','3','view_user'),
('13','Can add content type','4','add_contenttype'),
('14','Can change content type','4','change_contenttype'),
('15','Can delete content type','4','delete_contenttype'),
('16','Can view content type','4','view_contenttype'),
('17','Can add session','5','add_session'),
('18','Can change session','5','change_session'),
('19','Can delete session','5','delete_session'),
('20','Can view session','5','view_session'),
('21','Can add Scheduled task','6','add_schedule'),
('22','Can change Scheduled task','6','change_schedule'),
('23','Can delete Scheduled task','6','delete_schedule'),
('24','Can view Scheduled task','6','view_schedule'),
('25','Can add Task','7','add_task'),
('26','Can change Task','7','change_task'),
('27','Can delete Task','7','delete_task'),
('28','Can view Task','7','view_task'),
('29','Can add Failed task','8','add_failure'),
('30','Can change Failed task','8','change_failure'),
('31','Can delete Failed task','8','delete_failure'),
('32','Can view Failed task','8','view_failure'),
('33','Can add Successful task','9','add_success'),
('34','Can change Successful task','9','change_success'),
('35','Can delete Successful task','9','delete_success'),
('36','Can view Successful task','9','view_success'),
('37','Can add Queued task','10','add_ormq'),
('38','Can change Queued task','10','change_ormq'),
('39','Can delete Queued task','10','delete_ormq'),
('40','Can view Queued task','10','view_ormq'),
('41','Can see operations, cases, proposals and the audit trail','23','view'),
('42','Can write notes','23','note'),
('43','Can ask for a lookup','23','look_up'),
('44','Can pause work and stop a proposal','23','pause'),
('45','Can resume paused work','23','resume'),
('46','Can cancel work','23','cancel'),
('47','Can take, acknowledge, snooze and close cases','23','triage'),
('48','Can assign cases to others','23','assign'),
('49','Can propose a repair','23','propose'),
('50','Can approve and reject proposals','23','approve'),
('51','Can change who is on call','23','hand_over'),
('52','Can manage users, roles and teams','23','administer'),
('53','Can add merchant','40','add_merchant'),
('54','Can change merchant','40','change_merchant'),
('55','Can delete merchant','40','delete_merchant'),
('56','Can view merchant','40','view_merchant'),
('57','Can add payment','41','add_payment'),
('58','Can change payment','41','change_payment'),
('59','Can delete payment','41','delete_payment'),
('60','Can view payment','41','view_payment'),
('61','Can add refund','42','add_refund'),
('62','Can change refund','42','change_refund'),
('63','Can delete refund','42','delete_refund'),
('64','Can view refund','42','view_refund'),
('65','Can add ledger entry','43','add_ledgerentry'),
('66','Can change ledger entry','43','change_ledgerentry'),
('67','Can delete ledger entry','43','delete_ledgerentry'),
('68','Can view ledger entry','43','view_ledgerentry'),
('69','Can add export','44','add_export'),
('70','Can change export','44','change_export'),
('71','Can delete export','44','delete_export'),
('72','Can view export','44','view_export'),
('73','Can add campaign','45','add_campaign'),
('74','Can change campaign','45','change_campaign'),
('75','Can delete campaign','45','delete_campaign'),
('76','Can view campaign','45','view_campaign'),
('77','Can add order','46','add_order'),
('78','Can change order','46','change_order'),
('79','Can delete order','46','delete_order'),
('80','Can view order','46','view_order');
INSERT INTO auth_user ("id","password","last_login","is_superuser","username","first_name","last_name","email","is_staff","is_active","date_joined") VALUES
('1','!zr4rCE4rnukWJLe7Qu91gUI1YZhSjUdkQyQcsoj3',NULL,'false','operator','','','','false','true','2026-12-25 19:30:49.229088+00'),
('2','!ezlTxFmlYyV5ayAB1XND0OSdqfjF6gO5Y0ucVNlv',NULL,'false','approver','','','','false','true','2026-12-25 19:30:49.241284+00'),
('3','!SDi3yFbLPivnT4btR2860csJtntBPe1UqdYeMizk',NULL,'false','on-call','','','','false','true','2026-12-25 19:30:49.250733+00');
INSERT INTO auth_user_groups ("id","user_id","group_id") VALUES
('1','1','1'),
('2','2','3'),
('3','3','2');
INSERT INTO django_content_type ("id","app_label","model") VALUES
('1','auth','permission'),
('2','auth','group'),
('3','auth','user'),
('4','contenttypes','contenttype'),
('5','sessions','session'),
('6','django_q','schedule'),
('7','django_q','task'),
('8','django_q','failure'),
('9','django_q','success'),
('10','django_q','ormq'),
('11','reconcile','allowance'),
('12','reconcile','claim'),
('13','reconcile','gate'),
('14','reconcile','preference'),
('15','reconcile','upkeepentry'),
('16','reconcile','worker'),
('17','reconcile','incident'),
('18','reconcile','installation'),
('19','reconcile','operationrecord'),
('20','reconcile','auditentry'),
('21','reconcile','alert'),
('22','reconcile','pause'),
('23','reconcile','profile'),
('24','reconcile','proposal'),
('25','reconcile','approval'),
('26','reconcile','savedmapping'),
('27','reconcile','stage'),
('28','reconcile','item'),
('29','reconcile','evidence'),
('30','reconcile','case'),
('31','reconcile','attempt'),
('32','reconcile','alias'),
('33','reconcile','statement'),
('34','reconcile','statementpart'),
('35','reconcile','team'),
('36','reconcile','note'),
('37','reconcile','membership'),
('38','reconcile','token'),
('39','reconcile','webhookevent'),
('40','operations','merchant'),
('41','operations','payment'),
('42','operations','refund'),
('43','operations','ledgerentry'),
('44','operations','export'),
('45','operations','campaign'),
('46','operations','order');
INSERT INTO operations_ledgerentry ("id","posting","account","amount","currency","reversal","provider_ref","at","refund_id") VALUES
('1','1','provider','-1250','EUR','false','ref_79faa84e5a5ae480','2026-12-25 19:30:54.288764+00','1'),
('2','1','refunds','1250','EUR','false','ref_79faa84e5a5ae480','2026-12-25 19:30:54.288785+00','1');
INSERT INTO operations_payment ("id","provider_ref","tenant","email","currency","captured","held","settled","created_at") VALUES
('1','done','acme','','EUR','5000','0','1250','2026-12-25 19:30:54.218189+00'),
('2','refused','acme','','EUR','5000','0','0','2026-12-25 19:30:54.701063+00'),
('3','missing','acme','','EUR','5000','0','0','2026-12-25 19:30:55.153811+00'),
('4','accepted','acme','','EUR','5000','1250','0','2026-12-25 19:30:56.974723+00');
INSERT INTO operations_refund ("id","operation_id","amount","status","postings","disputed","changed_at","payment_id") VALUES
('1','33','1250','settled','1','','2026-12-25 19:30:54.287941+00','1'),
('2','34','1250','released','0','','2026-12-25 19:30:54.753097+00','2'),
('3','35','1250','released','0','','2026-12-25 19:30:55.425443+00','3'),
('4','40','1250','held','0','','2026-12-25 19:30:57.032165+00','4');
INSERT INTO reconcile_alias ("id","value","reference","stage_id") VALUES
('1','mes_26fb82c6f70f143a','rcnoqizfdwcgkonuw6krd2wi6rzohl','21'),
('2','rcnoqizfdwcgkonuw6krd2wi6rzohl','rcnoqizfdwcgkonuw6krd2wi6rzohl','21'),
('3','mes_eed4c88bc3cdf0c4','rcr226ood7cvz6z3ozdtx37po6lrve','22');
INSERT INTO reconcile_approval ("id","approver_name","digest","at","approver_id","proposal_id") VALUES
('1','approver','f18f603210d878451439d81c16469152763958d03e59959cd68683c831ec2fe2','2026-12-25 19:31:41.319034+00','2','2'),
('2','approver','d4ff766841b81580f805875aed8d527f583ba255aba40ed0b59157c9dd86ff9f','2026-12-25 19:38:21.701631+00','2','4'),
('3','approver','1a0b0b21ab691b52ee1615f490b247e449851e8b157e9d5f5c8bc9f9115bfaac','2026-12-25 19:41:41.787523+00','2','5'),
('4','approver','d5d8eeeb7dca21063419a55d5569bb395b38cfecc7ca9d0b350119bee9d0a8ac','2026-12-25 20:11:42.241063+00','2','10'),
('5','approver','2416dc57c4cebd05beda2792e3b8805e2898ca6dd345cd834d05fcf8a3d11ced','2026-12-25 20:11:42.290296+00','2','11');
INSERT INTO reconcile_attempt ("id","number","reference","started_at","worker","grant","stage_id") VALUES
('1','1','rc7adg5t43qzq5bryph5fww5ot7iqz','2026-12-25 19:30:49.311143+00','another-host:9105','','1'),
('2','1','rcvevk3gfqpejvufbwnhhw6emcfhfa','2026-12-25 19:30:50.448319+00','another-host:9105','','4'),
('3','1','rc7ir6uv4gqk3cw6t4pctsoaaunr53','2026-12-25 19:30:50.457406+00','another-host:9105','','5'),
('4','1','rcpdn6lbv2eocuj26hf35z5ztmfwei','2026-12-25 19:30:50.467055+00','another-host:9105','','6'),
('5','1','rcpsw7vqmc7x7fqopx55ajwnfrumyq','2026-12-25 19:30:50.536616+00','another-host:9105','','7'),
('6','1','rcusqf4fgdz46wc4lujwn4xwgltojo','2026-12-25 19:30:50.545847+00','another-host:9105','','8'),
('7','1','rcqi76r7j73reomz3ama4633pmw7at','2026-12-25 19:30:50.555397+00','another-host:9105','','9'),
('8','1','rcc2fywq2fgsre4r3zrwbplqpvuqhe','2026-12-25 19:30:50.613441+00','another-host:9105','','10'),
('9','1','rca6ynu5lixgq4losqzronidxjjabp','2026-12-25 19:30:50.622129+00','another-host:9105','','11'),
('10','1','rcfjkyhp3t7czar7zzwxtxrshdfj7y','2026-12-25 19:30:50.684157+00','another-host:9105','','13'),
('11','1','rcomtkr46ciqcq2sbpug4frzzhqecy','2026-12-25 19:30:55.748571+00','another-host:9105','','14'),
('12','1','rckhr6jxgi43ujtmcwwiqdcz6uxcjd','2026-12-25 19:31:05.837397+00','another-host:9105','','15'),
('13','2','rckhr6jxgi43ujtmcwwiqdcz6uxcjd','2026-12-25 19:31:05.850336+00','another-host:9105','','15'),
('14','1','rcygmqxt2wwjclz3og4355vfbxyelj','2026-12-25 19:31:05.901994+00','another-host:9105','','16'),
('15','1','rcmfw5z2glap33vqqouwukkidfznjd','2026-12-25 19:31:05.95487+00','another-host:9105','','17'),
('16','1','rca26j7um4m7j7x4kffauxuhndcouu','2026-12-25 19:31:06.007392+00','another-host:9105','','18'),
('17','1','rcs3672xhv7lepcpmslgwgu76isfcy','2026-12-25 19:31:06.056206+00','another-host:9105','','19'),
('18','1','rc7cecyyjado6vbqy4inr2ththpjwh','2026-12-25 19:31:41.100641+00','another-host:9105','','20'),
('19','1','rcnoqizfdwcgkonuw6krd2wi6rzohl','2026-12-25 19:31:41.237829+00','another-host:9105','','21'),
('20','2','rc67rwgiu6lhjyhtmg5qetrpsgnssi','2026-12-25 19:31:41.395971+00','another-host:9105','proposal-2','21'),
('21','1','rcr226ood7cvz6z3ozdtx37po6lrve','2026-12-25 19:31:41.46323+00','another-host:9105','','22'),
('22','1','rcrye2g7rowe4jd3nnkgicqepehh6u','2026-12-25 19:31:41.530577+00','another-host:9105','','23'),
('23','1','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','2026-12-25 19:31:41.727395+00','another-host:9105','','29'),
('24','1','rcdbzux3oij3we6xfapw3cwzeimmgu','2026-12-25 19:35:01.692693+00','another-host:9105','','35'),
('25','1','rchdou77j6bhq4qtw3tatwa3joudui','2026-12-25 19:38:21.761162+00','another-host:9105','','36'),
('26','1','rcqm42gkm3begjfclfp72klecfyiqn','2026-12-25 19:41:41.846557+00','another-host:9105','','37'),
('27','1','rclsq4aasjeondcl2ln4gvbqzklc7n','2026-12-25 19:45:01.901039+00','another-host:9105','','38'),
('28','1','rcz5zh3xe5jgweqs553udhgw2abdxc','2026-12-25 19:48:21.946664+00','another-host:9105','','39'),
('30','1','rcziwnalbcpd7533d745yiuqpxy3pc','2026-12-25 19:55:02.025857+00','another-host:9105','','41'),
('31','1','rcmeqv5hiwcrw73i7evw7lupaw3gix','2026-12-25 19:55:02.045233+00','another-host:9105','','42'),
('32','1','rcvzz6wyfhwkqigzb3b2dgoiolsmdm','2026-12-25 19:55:02.060916+00','another-host:9105','','43'),
('33','1','rcacpxgkgna7eowahvix2g2ne7squq','2026-12-25 19:55:02.07585+00','another-host:9105','','44'),
('34','1','rcruazx7fw57f23avsjmv7pjow3gz6','2026-12-25 19:58:22.044738+00','another-host:9105','','45'),
('35','1','rcabte6qn4lgnte67sfpiyar5vwcqn','2026-12-25 19:58:22.06098+00','another-host:9105','','46'),
('36','1','rcin2a6qg4m7nlfvocqxpfibyodrtz','2026-12-25 20:01:42.070961+00','another-host:9105','','49'),
('37','1','rcvyel46rhxvdpqgjevrc3642drjuj','2026-12-25 20:01:42.087287+00','another-host:9105','','50'),
('38','1','rcwjuyplvjgkaxqvguzqv43kkdemyk','2026-12-25 20:05:02.090232+00','another-host:9105','','53'),
('39','1','rcf6tmqoqemm37zmfcufopycfx5fy7','2026-12-25 20:08:22.119964+00','another-host:9105','','54'),
('40','1','rcnf7hgika7yuse5uq4wx2vusdhakw','2026-12-25 20:11:42.154084+00','another-host:9105','','55'),
('41','1','rc6f32ypp6v4dpf7pkjp6j7kxzbpvi','2026-12-25 20:11:42.163795+00','another-host:9105','','56'),
('42','1','rcoxa3hlbp7bbc54v63qdlqmn6ej7i','2026-12-25 20:11:42.172723+00','another-host:9105','','57'),
('43','1','rcamwwgxadw5qoa6r5qdyz62lodfcb','2026-12-25 20:11:42.191046+00','another-host:9105','','58'),
('44','1','rcjooenhsm5wzd7aw3lms4kx4gegdz','2026-12-25 20:11:42.333024+00','another-host:9105','','61'),
('45','1','rcbta2rgdexubhls7z4mxakbxrj5qv','2026-12-25 20:11:42.339849+00','another-host:9105','','62'),
('46','1','rctsjynlsjjvpsijwqjamr4dqg2d6w','2026-12-25 20:11:42.346881+00','another-host:9105','','63'),
('47','1','rcssm45ooth5rdjq7vwscrubipk35t','2026-12-25 20:11:42.354516+00','another-host:9105','','64'),
('48','1','rco26ndbrdsgw7t6kdtyzqe6wi3j36','2026-12-25 20:11:42.36156+00','another-host:9105','','65');
INSERT INTO reconcile_auditentry ("id","at","actor","actor_pk","action","tenant","case_id","incident_id","proposal_id","target","details","operation_id") VALUES
('1','2026-12-25 19:31:41.314219+00','operator','1','propose','acme',NULL,NULL,'2','','{"risk": "safe", "count": 1, "digest": "f18f603210d878451439d81c16469152763958d03e59959cd68683c831ec2fe2", "proposed": "redo"}','15'),
('2','2026-12-25 19:31:41.327918+00','approver','2','approve','acme',NULL,NULL,'2','','{"risk": "safe", "digest": "f18f603210d878451439d81c16469152763958d03e59959cd68683c831ec2fe2", "proposed": "redo"}','15'),
('3','2026-12-25 19:31:41.643954+00','operator','1','pause',NULL,NULL,NULL,NULL,'order/winter','{"scope": "batch"}',NULL),
('4','2026-12-25 19:31:41.64496+00','operator','1','pause',NULL,NULL,NULL,NULL,'fax','{"scope": "provider"}',NULL),
('5','2026-12-25 19:38:21.698795+00','operator','1','propose','acme',NULL,NULL,'4','','{"risk": "safe", "count": 1, "digest": "d4ff766841b81580f805875aed8d527f583ba255aba40ed0b59157c9dd86ff9f", "proposed": "record"}','27'),
('6','2026-12-25 19:38:21.708441+00','approver','2','approve','acme',NULL,NULL,'4','','{"risk": "safe", "digest": "d4ff766841b81580f805875aed8d527f583ba255aba40ed0b59157c9dd86ff9f", "proposed": "record"}','27'),
('7','2026-12-25 19:41:41.756172+00','operator','1','statement.upload','acme',NULL,NULL,NULL,'1','{}',NULL),
('8','2026-12-25 19:41:41.785309+00','operator','1','propose','acme',NULL,NULL,'5','','{"risk": "safe", "count": 1, "digest": "1a0b0b21ab691b52ee1615f490b247e449851e8b157e9d5f5c8bc9f9115bfaac", "proposed": "statement"}',NULL),
('9','2026-12-25 19:41:41.794685+00','approver','2','approve','acme',NULL,NULL,'5','','{"risk": "safe", "digest": "1a0b0b21ab691b52ee1615f490b247e449851e8b157e9d5f5c8bc9f9115bfaac", "proposed": "statement"}',NULL),
('10','2026-12-25 19:41:41.801475+00','operator','1','statement.apply','acme',NULL,NULL,'5','1','{}',NULL),
('11','2026-12-25 19:45:01.849935+00','operator','1','statement.upload','acme',NULL,NULL,NULL,'2','{}',NULL),
('12','2026-12-25 19:48:21.902899+00','operator','1','propose','acme',NULL,NULL,'7','','{"risk": "safe", "count": 1, "digest": "7e4af46df022946a75a8cc3f5be8b1564603c1e4d44209a35fdf6d1d430f0ed3", "proposed": "redo"}','30'),
('13','2026-12-25 19:48:21.905117+00','operator','1','note','acme',NULL,NULL,NULL,'','{"note": 1}','11'),
('14','2026-12-25 19:48:21.911266+00','operator','1','close','acme','6',NULL,NULL,'','{"resolution": "reviewed"}','10'),
('15','2026-12-25 20:11:42.237796+00','operator','1','propose','acme',NULL,NULL,'10','','{"risk": "safe", "count": 1, "digest": "d5d8eeeb7dca21063419a55d5569bb395b38cfecc7ca9d0b350119bee9d0a8ac", "proposed": "redo"}','36'),
('16','2026-12-25 20:11:42.248452+00','approver','2','approve','acme',NULL,NULL,'10','','{"risk": "safe", "digest": "d5d8eeeb7dca21063419a55d5569bb395b38cfecc7ca9d0b350119bee9d0a8ac", "proposed": "redo"}','36'),
('17','2026-12-25 20:11:42.287315+00','operator','1','propose','acme',NULL,NULL,'11','','{"risk": "may_duplicate", "count": 1, "digest": "2416dc57c4cebd05beda2792e3b8805e2898ca6dd345cd834d05fcf8a3d11ced", "proposed": "redo"}','37'),
('18','2026-12-25 20:11:42.297429+00','approver','2','approve','acme',NULL,NULL,'11','','{"risk": "may_duplicate", "digest": "2416dc57c4cebd05beda2792e3b8805e2898ca6dd345cd834d05fcf8a3d11ced", "proposed": "redo"}','37');
INSERT INTO reconcile_case ("id","key","reason","next_action","summary","details","tenant","operation_name","stage_name","state","provider","amount","currency","team","routing","opened_at","deadline","acknowledged_at","snoozed_until","escalated_at","closed_at","closed_by","resolution","owner_id","incident_id","operation_id","stage_id") VALUES
('1','','unknown','ask_provider','','{}','acme','payout','send','unknown','bank','1250','EUR','shop','on_call','2026-12-25 19:30:49.362463+00','2026-12-25 23:30:49.362463+00',NULL,NULL,NULL,NULL,'','','3','1','2','2'),
('2','','rejected','rejected','','{}','acme','order','notify','failed','mailer',NULL,'','shop','on_call','2026-12-25 19:30:50.558814+00','2026-12-25 23:30:50.558814+00',NULL,NULL,NULL,NULL,'','','3','2','5','9'),
('3','','rejected','rejected','','{}','acme','order','pay','failed','wallet','1250','EUR','shop','on_call','2026-12-25 19:30:50.62526+00','2026-12-25 23:30:50.62526+00',NULL,NULL,NULL,NULL,'','','3','3','6','11'),
('4','','missing','redo','','{}','acme','receipt','send','missing','mailer',NULL,'','shop','on_call','2026-12-25 19:31:05.771502+00','2026-12-25 23:31:05.771502+00',NULL,NULL,NULL,NULL,'','','3','4','8','14'),
('5','','exhausted','exhausted','','{}','acme','receipt','send','failed','mailer',NULL,'','shop','on_call','2026-12-25 19:31:05.853293+00','2026-12-25 23:31:05.853293+00',NULL,NULL,NULL,NULL,'','','3','4','9','15'),
('6','','rejected','rejected','','{}','acme','receipt','send','failed','mailer',NULL,'','shop','on_call','2026-12-25 19:31:05.904964+00','2026-12-25 23:31:05.904964+00',NULL,NULL,NULL,'2026-12-25 19:48:21.909335+00','operator','reviewed','3','5','10','16'),
('7','','unknown','ask_provider','','{}','acme','payout','send','unknown','bank','1250','EUR','shop','on_call','2026-12-25 19:31:05.960013+00','2026-12-25 23:31:05.960013+00',NULL,NULL,NULL,NULL,'','','3','1','11','17'),
('8','','unknown','ask_provider','','{}','acme','payout','send','unknown','bank','1250','EUR','shop','on_call','2026-12-25 19:31:06.010857+00','2026-12-25 23:31:06.010857+00',NULL,NULL,NULL,NULL,'','','3','1','12','18'),
('9','','overdue','ask_provider','','{}','acme','payout','send','unknown','bank','1250','EUR','shop','on_call','2026-12-25 19:31:41.057631+00','2026-12-25 23:31:41.057631+00',NULL,NULL,NULL,NULL,'','','3','1','13','19'),
('10','','reversed','reversed','','{}','acme','receipt','send','failed','mailer',NULL,'','shop','on_call','2026-12-25 19:31:41.218213+00','2026-12-25 23:31:41.218213+00',NULL,NULL,NULL,NULL,'','','3','6','14','20'),
('11','','reversed','wait','','{}','acme','receipt','send','done','mailer',NULL,'','shop','on_call','2026-12-25 19:31:41.287849+00','2026-12-25 23:31:41.287849+00',NULL,NULL,NULL,'2026-12-25 19:31:41.413177+00','','done','3','6','15','21'),
('12','','duplicate','duplicate','','{}','acme','receipt','send','done','mailer',NULL,'','shop','on_call','2026-12-25 19:31:41.513443+00','2026-12-25 23:31:41.513443+00',NULL,NULL,NULL,NULL,'','','3','7','16','22'),
('13','','contradiction','contradiction','','{}','acme','receipt','send','done','mailer',NULL,'','shop','on_call','2026-12-25 19:31:41.585521+00','2026-12-25 23:31:41.585521+00',NULL,NULL,NULL,NULL,'','','3','8','17','23'),
('14','','mismatch','mismatch','','{}','acme','credit','send','missing','wallet','1250','EUR','shop','on_call','2026-12-25 19:31:41.672188+00','2026-12-25 23:31:41.672188+00',NULL,NULL,NULL,NULL,'','','3','9','19','25'),
('15','','missing','redo','','{}','acme','credit','send','missing','wallet','1250','EUR','shop','on_call','2026-12-25 19:31:41.68931+00','2026-12-25 23:31:41.68931+00',NULL,NULL,NULL,NULL,'','','3','10','20','26'),
('16','','account_changed','account_changed','','{}','acme','letter','send','ready','fax',NULL,'','shop','on_call','2026-12-25 19:31:41.714855+00','2026-12-25 23:31:41.714855+00',NULL,NULL,NULL,NULL,'','','3','11','22','28'),
('17','','hook_failed','hook_failed','','{}','acme','mirrored','send','done','mailer',NULL,'','shop','on_call','2026-12-25 19:31:43.732723+00','2026-12-25 23:31:43.732723+00',NULL,NULL,NULL,NULL,'','','3','12','23','29'),
('18','','unknown','look_up','','{}','acme','credit','send','unknown','wallet','1250','EUR','shop','on_call','2026-12-25 19:32:11.731111+00','2026-12-25 23:32:11.731111+00',NULL,NULL,NULL,NULL,'','','3','10','21','27'),
('19','','no_worker','no_worker','','{}','acme','retired','send','ready','',NULL,'','shop','on_call','2026-12-25 19:33:41.724794+00','2026-12-25 23:33:41.724794+00',NULL,NULL,NULL,NULL,'','','3','13','24','30'),
('20','','unknown','wait','','{}','acme','payout','send','done','bank','1250','EUR','shop','on_call','2026-12-25 19:35:01.695508+00','2026-12-25 23:35:01.695508+00',NULL,NULL,NULL,'2026-12-25 19:38:21.722135+00','','done','3','1','27','35'),
('21','','unknown','wait','','{}','acme','payout','send','done','bank','1250','EUR','shop','on_call','2026-12-25 19:38:21.764515+00','2026-12-25 23:38:21.764515+00',NULL,NULL,NULL,'2026-12-25 19:41:41.810343+00','','done','3','1','28','36'),
('22','','unknown','ask_provider','','{}','acme','payout','send','unknown','bank','1250','EUR','shop','on_call','2026-12-25 19:41:41.849792+00','2026-12-25 23:41:41.849792+00',NULL,NULL,NULL,NULL,'','','3','1','29','37'),
('23','','missing','redo','','{}','acme','receipt','send','missing','mailer',NULL,'','shop','on_call','2026-12-25 19:45:11.928772+00','2026-12-25 23:45:11.928772+00',NULL,NULL,NULL,NULL,'','','3','4','30','38'),
('24','row-17','only_at_provider','investigate','We never made this.','{}','acme','','','','',NULL,'','shop','on_call','2026-12-25 19:48:21.916481+00','2026-12-25 23:48:21.916481+00',NULL,NULL,NULL,NULL,'','','3','14',NULL,NULL),
('25','','rejected','rejected','','{}','acme','refund','pay','failed','payments','1250','EUR','payments','fallback','2026-12-25 19:58:22.068587+00','2026-12-25 23:58:22.068587+00',NULL,NULL,NULL,NULL,'','','3','15','34','46'),
('26','','missing','redo','','{}','acme','refund','pay','missing','payments','1250','EUR','payments','fallback','2026-12-25 20:01:52.115948+00','2026-12-26 00:01:52.115948+00',NULL,NULL,NULL,NULL,'','','3','16','35','50'),
('27','','missing','wait','','{}','acme','receipt','send','missing','mailer',NULL,'','shop','on_call','2026-12-25 20:05:12.120998+00','2026-12-26 00:05:12.120998+00',NULL,NULL,NULL,NULL,'','','3','4','36','53'),
('28','','unknown','wait','','{}','acme','payout','send','unknown','bank','1250','EUR','shop','on_call','2026-12-25 20:08:22.123637+00','2026-12-26 00:08:22.123637+00',NULL,NULL,NULL,NULL,'','','3','1','37','54');
INSERT INTO reconcile_evidence ("id","at","source","kind","attempt","reference","provider_ref","request_id","reason","details","actor","token","took_ms","state_before","state_after","stage_id") VALUES
('1','2026-12-25 19:30:49.315409+00','reply','done','1','rc7adg5t43qzq5bryph5fww5ot7iqz','mes_de1db00c091ab0a6','req_6eb39fc417bdb3ff','','{}','','','2','sending','done','1'),
('2','2026-12-25 19:30:49.362463+00','engine','restored','0','rcyhmekxj6lrumbqeuf4hgmiakyysd','','','It may have been sent since the backup was taken.','{}','','',NULL,'ready','unknown','2'),
('3','2026-12-25 19:30:49.362463+00','engine','restored','0','rct7op3iouqfwtopjic76pnc6ufrnb','','','It may have been sent since the backup was taken.','{}','','',NULL,'ready','unknown','3'),
('4','2026-12-25 19:30:49.410671+00','lookup','done','0','rct7op3iouqfwtopjic76pnc6ufrnb','mes_9cc8277a24ce7a40','req_e524320ab161a62a','','{}','','','1','unknown','done','3'),
('5','2026-12-25 19:30:50.451848+00','reply','done','1','rcvevk3gfqpejvufbwnhhw6emcfhfa','','','','{"shelf": 7}','','','2','sending','done','4'),
('6','2026-12-25 19:30:50.461509+00','reply','done','1','rc7ir6uv4gqk3cw6t4pctsoaaunr53','mes_8d2a1f85ab9a4a99','req_84308ad485ca7073','','{}','','','2','sending','done','5'),
('7','2026-12-25 19:30:50.470128+00','reply','done','1','rcpdn6lbv2eocuj26hf35z5ztmfwei','mes_27a4bd1649ee3d2d','req_925c3302fbffeb5e','','{}','','','1','sending','done','6'),
('8','2026-12-25 19:30:50.540431+00','reply','done','1','rcpsw7vqmc7x7fqopx55ajwnfrumyq','','','','{"shelf": 7}','','','2','sending','done','7'),
('9','2026-12-25 19:30:50.549417+00','reply','done','1','rcusqf4fgdz46wc4lujwn4xwgltojo','mes_017507d7b7828bb9','req_6110c2e59c107334','','{}','','','1','sending','done','8'),
('10','2026-12-25 19:30:50.558814+00','reply','rejected','1','rcqi76r7j73reomz3ama4633pmw7at','','req_5447c2501a44d9bc','The provider answered 422.','{}','','','1','sending','failed','9'),
('11','2026-12-25 19:30:50.617028+00','reply','done','1','rcc2fywq2fgsre4r3zrwbplqpvuqhe','','','','{"shelf": 7}','','','1','sending','done','10'),
('12','2026-12-25 19:30:50.62526+00','reply','rejected','1','rca6ynu5lixgq4losqzronidxjjabp','','req_e8a7184669103d28','The provider answered 422.','{}','','','1','sending','failed','11'),
('13','2026-12-25 19:30:50.687516+00','reply','unknown','1','rcfjkyhp3t7czar7zzwxtxrshdfj7y','','','The connection closed without a whole reply.','{}','','','1','sending','unknown','13'),
('14','2026-12-25 19:30:55.708786+00','lookup','done','0','rcfjkyhp3t7czar7zzwxtxrshdfj7y','mes_d1838c8d79bef5ef','req_049bc4b42a22c6ff','','{}','','','1','unknown','done','13'),
('15','2026-12-25 19:30:55.751748+00','reply','unknown','1','rcomtkr46ciqcq2sbpug4frzzhqecy','','','The connection closed without a whole reply.','{}','','','1','sending','unknown','14'),
('16','2026-12-25 19:31:00.771861+00','lookup','absent','0','rcomtkr46ciqcq2sbpug4frzzhqecy','','req_74e56c9fd2d25b0e','','{}','','','1','unknown','unknown','14'),
('17','2026-12-25 19:31:05.771502+00','lookup','absent','0','rcomtkr46ciqcq2sbpug4frzzhqecy','','req_cef0f4addcde60d5','','{}','','','1','unknown','missing','14'),
('18','2026-12-25 19:31:05.840418+00','reply','retry','1','rckhr6jxgi43ujtmcwwiqdcz6uxcjd','','req_f58bb7b495d1a9ee','The provider answered 429.','{}','','','1','sending','ready','15'),
('19','2026-12-25 19:31:05.853293+00','reply','retry','2','rckhr6jxgi43ujtmcwwiqdcz6uxcjd','','req_01c180a2e8dbcb4a','The provider answered 429.','{}','','','1','sending','failed','15'),
('20','2026-12-25 19:31:05.904964+00','reply','rejected','1','rcygmqxt2wwjclz3og4355vfbxyelj','','req_01c64cc24e1b0332','The provider answered 422.','{}','','','1','sending','failed','16'),
('21','2026-12-25 19:31:05.960013+00','reply','unknown','1','rcmfw5z2glap33vqqouwukkidfznjd','','','The connection closed without a whole reply.','{}','','','2','sending','unknown','17'),
('22','2026-12-25 19:31:06.010857+00','reply','unknown','1','rca26j7um4m7j7x4kffauxuhndcouu','','req_ce068e3b19b9ab1d','The provider answered 500.','{}','','','1','sending','unknown','18'),
('23','2026-12-25 19:31:06.059095+00','reply','accepted','1','rcs3672xhv7lepcpmslgwgu76isfcy','mes_f81286baef3eb409','req_edf0cca5ffe74b8d','','{}','','','1','sending','accepted','19'),
('24','2026-12-25 19:31:41.103854+00','reply','done','1','rc7cecyyjado6vbqy4inr2ththpjwh','mes_3b109785109e5bc0','req_e03fe95260e3db6b','','{}','','','1','sending','done','20'),
('25','2026-12-25 19:31:41.218213+00','webhook','rejected','0','rc7cecyyjado6vbqy4inr2ththpjwh','mes_3b109785109e5bc0','','It failed at the provider.','{}','','d69e281dbde166ef2a9b1d12f05ea43be2bd0be0883927508c67720c8f1dc7bb',NULL,'done','failed','20'),
('26','2026-12-25 19:31:41.240685+00','reply','done','1','rcnoqizfdwcgkonuw6krd2wi6rzohl','mes_26fb82c6f70f143a','req_2fedc16668f2d2b6','','{}','','','1','sending','done','21'),
('27','2026-12-25 19:31:41.287849+00','webhook','rejected','0','rcnoqizfdwcgkonuw6krd2wi6rzohl','mes_26fb82c6f70f143a','','It failed at the provider.','{}','','823f066d80ec54417ab43ee234efd54a0c858abf39bfaf98d0415e14132f39a4',NULL,'done','failed','21'),
('28','2026-12-25 19:31:41.344051+00','person','redo_granted','0','rcnoqizfdwcgkonuw6krd2wi6rzohl','','','','{"risk": "safe", "grant": "proposal-2"}','operator','',NULL,'failed','failed','21'),
('29','2026-12-25 19:31:41.388469+00','lookup','rejected','0','rcnoqizfdwcgkonuw6krd2wi6rzohl','mes_26fb82c6f70f143a','req_f8dfaac6643f3bd0','It failed at the provider.','{}','','','1','failed','failed','21'),
('30','2026-12-25 19:31:41.413177+00','reply','done','2','rc67rwgiu6lhjyhtmg5qetrpsgnssi','mes_563abdc5b2e339ee','req_d2675f01c78feca0','','{}','','','1','sending','done','21'),
('31','2026-12-25 19:31:41.466295+00','reply','done','1','rcr226ood7cvz6z3ozdtx37po6lrve','mes_4be6c3c053b58a92','req_6e8ac52b1b5b590e','','{}','','','1','sending','done','22'),
('32','2026-12-25 19:31:41.48872+00','engine','lookup_asked','0','rcr226ood7cvz6z3ozdtx37po6lrve','','','','{}','','',NULL,'done','done','22'),
('33','2026-12-25 19:31:41.513443+00','lookup','done','0','rcr226ood7cvz6z3ozdtx37po6lrve','mes_4be6c3c053b58a92','req_8887d9e38d009fb0','','{}','','','1','done','done','22'),
('34','2026-12-25 19:31:41.513443+00','lookup','done','0','rcr226ood7cvz6z3ozdtx37po6lrve','mes_eed4c88bc3cdf0c4','req_8887d9e38d009fb0','','{}','','','1','done','done','22'),
('35','2026-12-25 19:31:41.533284+00','reply','done','1','rcrye2g7rowe4jd3nnkgicqepehh6u','mes_aa23f845e9219655','req_f8b32ecc0a807742','','{}','','','1','sending','done','23'),
('36','2026-12-25 19:31:41.562709+00','engine','lookup_asked','0','rcrye2g7rowe4jd3nnkgicqepehh6u','','','','{}','','',NULL,'done','done','23'),
('37','2026-12-25 19:31:41.585521+00','lookup','absent','0','rcrye2g7rowe4jd3nnkgicqepehh6u','','req_6758ed4e3be8c544','','{}','','','1','done','done','23'),
('38','2026-12-25 19:31:41.618572+00','engine','adopted','0','old-1','','','','{}','','',NULL,'ready','unknown','24'),
('39','2026-12-25 19:31:41.622833+00','engine','adopted','0','old-2','','','','{}','','',NULL,'ready','unknown','25'),
('40','2026-12-25 19:31:41.626813+00','engine','adopted','0','old-3','','','','{}','','',NULL,'ready','unknown','26'),
('41','2026-12-25 19:31:41.630829+00','engine','adopted','0','rcwk7x5xke5dhw743337rs44kwlkye','','','No original reference was given, so not finding it proves nothing.','{}','','',NULL,'ready','unknown','27'),
('42','2026-12-25 19:31:41.640508+00','person','cancelled','0','rct2cx6c5svp6gqwmmf2zne25puagm','','','The order was withdrawn.','{}','operator','',NULL,'ready','cancelled','31'),
('43','2026-12-25 19:31:41.664374+00','lookup','done','0','old-1','mes_9085473f6205b30a','req_23f41478c4798889','','{}','','','1','unknown','done','24'),
('44','2026-12-25 19:31:41.672188+00','lookup','mismatch','0','old-2','mes_898685ecb1718a6a','req_c07ba71e279c1eaf','The provider reports another amount or currency.','{"found": {"amount": 9999, "currency": "EUR"}, "expected": {"amount": 1250, "currency": "EUR"}}','','','1','unknown','missing','25'),
('45','2026-12-25 19:31:41.68931+00','lookup','absent','0','old-3','','req_45792a0e994c3973','','{}','','','1','unknown','missing','26'),
('46','2026-12-25 19:31:41.710156+00','lookup','absent','0','rcwk7x5xke5dhw743337rs44kwlkye','','req_0e70a4aa872dbb08','','{}','','','1','unknown','unknown','27'),
('47','2026-12-25 19:31:41.727395+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'sending','sending','29'),
('48','2026-12-25 19:31:41.731264+00','reply','done','1','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','mes_345f44727d3f3d8d','req_65f7d843d9db6bee','','{}','','','1','sending','done','29'),
('49','2026-12-25 19:31:41.731264+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('50','2026-12-25 19:31:43.732723+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('51','2026-12-25 19:31:47.734105+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('52','2026-12-25 19:31:55.735557+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('53','2026-12-25 19:32:11.731111+00','lookup','absent','0','rcwk7x5xke5dhw743337rs44kwlkye','','req_028379644192264c','','{}','','','1','unknown','unknown','27'),
('54','2026-12-25 19:32:11.749108+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('55','2026-12-25 19:32:43.750608+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('56','2026-12-25 19:33:47.752062+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('57','2026-12-25 19:35:01.695508+00','reply','unknown','1','rcdbzux3oij3we6xfapw3cwzeimmgu','','','The connection closed without a whole reply.','{}','','','1','sending','unknown','35'),
('58','2026-12-25 19:35:55.753496+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('59','2026-12-25 19:38:21.722135+00','person','done','0','rcdbzux3oij3we6xfapw3cwzeimmgu','','','It is on the bank''s own page.','{}','operator','proposal-4',NULL,'unknown','done','35'),
('60','2026-12-25 19:38:21.764515+00','reply','unknown','1','rchdou77j6bhq4qtw3tatwa3joudui','','','The connection closed without a whole reply.','{}','','','1','sending','unknown','36'),
('61','2026-12-25 19:40:11.754874+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('62','2026-12-25 19:41:41.806775+00','statement','done','0','rchdou77j6bhq4qtw3tatwa3joudui','mes_a36fa6c756b3c1af','','Statement 1, row 2, lists it.','{}','operator','statement:86316313281e006ca991f53222d55d093edd8941',NULL,'unknown','done','36'),
('63','2026-12-25 19:41:41.849792+00','reply','unknown','1','rcqm42gkm3begjfclfp72klecfyiqn','','','The connection closed without a whole reply.','{}','','','1','sending','unknown','37'),
('64','2026-12-25 19:45:01.904161+00','reply','unknown','1','rclsq4aasjeondcl2ln4gvbqzklc7n','','','The connection closed without a whole reply.','{}','','','1','sending','unknown','38'),
('65','2026-12-25 19:45:06.932338+00','lookup','absent','0','rclsq4aasjeondcl2ln4gvbqzklc7n','','req_75aeca8d1db73c13','','{}','','','1','unknown','unknown','38'),
('66','2026-12-25 19:45:11.928772+00','lookup','absent','0','rclsq4aasjeondcl2ln4gvbqzklc7n','','req_6a171aee2ea8ced9','','{}','','','1','unknown','missing','38'),
('67','2026-12-25 19:48:21.948859+00','reply','done','1','rcz5zh3xe5jgweqs553udhgw2abdxc','mes_8ce0013bfa6eff89','req_f656dd63ee1b943d','','{}','','','1','sending','done','39'),
('68','2026-12-25 19:48:43.756191+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('70','2026-12-25 19:55:02.038882+00','reply','done','1','rcziwnalbcpd7533d745yiuqpxy3pc','','','','{}','','','11','sending','done','41'),
('71','2026-12-25 19:55:02.053838+00','reply','done','1','rcmeqv5hiwcrw73i7evw7lupaw3gix','ref_79faa84e5a5ae480','req_c1350043eca8a0af','','{}','','','5','sending','done','42'),
('72','2026-12-25 19:55:02.070269+00','reply','done','1','rcvzz6wyfhwkqigzb3b2dgoiolsmdm','','','','{}','','','7','sending','done','43'),
('73','2026-12-25 19:55:02.088299+00','reply','done','1','rcacpxgkgna7eowahvix2g2ne7squq','mes_5784c6acff60058b','req_e9400ce593dcfd12','','{}','','','10','sending','done','44'),
('74','2026-12-25 19:58:22.055247+00','reply','done','1','rcruazx7fw57f23avsjmv7pjow3gz6','','','','{}','','','8','sending','done','45'),
('75','2026-12-25 19:58:22.068587+00','reply','rejected','1','rcabte6qn4lgnte67sfpiyar5vwcqn','','req_da8ba80d2aff104f','The provider answered 422.','{}','','','4','sending','failed','46'),
('76','2026-12-25 20:01:42.080866+00','reply','done','1','rcin2a6qg4m7nlfvocqxpfibyodrtz','','','','{}','','','8','sending','done','49'),
('77','2026-12-25 20:01:42.095542+00','reply','unknown','1','rcvyel46rhxvdpqgjevrc3642drjuj','','','The connection closed without a whole reply.','{}','','','5','sending','unknown','50'),
('78','2026-12-25 20:01:47.128133+00','lookup','absent','0','rcvyel46rhxvdpqgjevrc3642drjuj','','req_97ded68ecf5d3e4f','','{}','','','1','unknown','unknown','50'),
('79','2026-12-25 20:01:52.115948+00','lookup','absent','0','rcvyel46rhxvdpqgjevrc3642drjuj','','req_8f068da7bedb3cde','','{}','','','1','unknown','missing','50'),
('80','2026-12-25 20:05:02.092883+00','reply','unknown','1','rcwjuyplvjgkaxqvguzqv43kkdemyk','','','The connection closed without a whole reply.','{}','','','1','sending','unknown','53'),
('81','2026-12-25 20:05:07.120144+00','lookup','absent','0','rcwjuyplvjgkaxqvguzqv43kkdemyk','','req_93a8a25a16aa296e','','{}','','','1','unknown','unknown','53'),
('82','2026-12-25 20:05:12.120998+00','lookup','absent','0','rcwjuyplvjgkaxqvguzqv43kkdemyk','','req_f4646e4c33af1e11','','{}','','','1','unknown','missing','53'),
('83','2026-12-25 20:05:47.757598+00','engine','hook_failed','0','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','','','on_change raised ConnectionError at compatibility/shop.py:79','{}','','',NULL,'done','done','29'),
('84','2026-12-25 20:08:22.123637+00','reply','unknown','1','rcf6tmqoqemm37zmfcufopycfx5fy7','','','The connection closed without a whole reply.','{}','','','1','sending','unknown','54'),
('85','2026-12-25 20:11:42.157318+00','reply','accepted','1','rcnf7hgika7yuse5uq4wx2vusdhakw','mes_7387292d217df481','req_cd3ce3d407179aee','','{}','','','1','sending','accepted','55'),
('86','2026-12-25 20:11:42.166773+00','reply','accepted','1','rc6f32ypp6v4dpf7pkjp6j7kxzbpvi','mes_1573869791213594','req_21988abc536442d1','','{}','','','1','sending','accepted','56'),
('87','2026-12-25 20:11:42.184449+00','reply','done','1','rcoxa3hlbp7bbc54v63qdlqmn6ej7i','','','','{}','','','10','sending','done','57'),
('88','2026-12-25 20:11:42.199842+00','reply','accepted','1','rcamwwgxadw5qoa6r5qdyz62lodfcb','ref_2afa7f096fe153b9','req_b31abe1c1a6a3b14','','{}','','','5','sending','accepted','58'),
('89','2026-12-25 20:11:42.266376+00','person','redo_granted','0','rcwjuyplvjgkaxqvguzqv43kkdemyk','','','','{"risk": "safe", "grant": "proposal-10"}','operator','',NULL,'missing','missing','53'),
('90','2026-12-25 20:11:42.31326+00','person','redo_granted','0','rcf6tmqoqemm37zmfcufopycfx5fy7','','','','{"risk": "may_duplicate", "grant": "proposal-11"}','operator','',NULL,'unknown','unknown','54');
INSERT INTO reconcile_gate ("provider","next_slot","next_bulk_slot","hold_until","failures","opened_at","probe_at","probes","ramp") VALUES
('bank','0','0','0','4',NULL,'0','0','0'),
('mailer','0','0','0','0',NULL,'0','0','0'),
('payments','0','0','0','0',NULL,'0','0','0');
INSERT INTO reconcile_incident ("id","cause","collecting","reason","provider","operation_name","breaker_open","team","claimed","opened_at","active_at","deadline","acknowledged_at","escalated_at","resolved_at","level","alert_due","owner_id") VALUES
('1','provider/bank','true','unknown','bank','payout','false','shop','false','2026-12-25 19:30:49.362463+00','2026-12-25 20:08:22.123637+00','2026-12-25 23:30:49.362463+00',NULL,NULL,NULL,'1','false','3'),
('2','rejected/order/mailer','true','rejected','mailer','order','false','shop','false','2026-12-25 19:30:50.558814+00','2026-12-25 19:30:50.558814+00','2026-12-25 23:30:50.558814+00',NULL,NULL,NULL,'1','false','3'),
('3','rejected/order/wallet','true','rejected','wallet','order','false','shop','false','2026-12-25 19:30:50.62526+00','2026-12-25 19:30:50.62526+00','2026-12-25 23:30:50.62526+00',NULL,NULL,NULL,'1','false','3'),
('4','provider/mailer','true','missing','mailer','receipt','false','shop','false','2026-12-25 19:31:05.771502+00','2026-12-25 20:05:12.120998+00','2026-12-25 23:31:05.771502+00',NULL,NULL,NULL,'1','false','3'),
('5','rejected/receipt/mailer','false','rejected','mailer','receipt','false','shop','false','2026-12-25 19:31:05.904964+00','2026-12-25 19:31:05.904964+00','2026-12-25 23:31:05.904964+00',NULL,NULL,'2026-12-25 19:48:21.909335+00','1','false','3'),
('6','reversed/receipt/mailer','true','reversed','mailer','receipt','false','shop','false','2026-12-25 19:31:41.218213+00','2026-12-25 19:31:41.287849+00','2026-12-25 23:31:41.218213+00',NULL,NULL,NULL,'1','false','3'),
('7','duplicate/receipt/mailer','true','duplicate','mailer','receipt','false','shop','false','2026-12-25 19:31:41.513443+00','2026-12-25 19:31:41.513443+00','2026-12-25 23:31:41.513443+00',NULL,NULL,NULL,'1','false','3'),
('8','contradiction/receipt/mailer','true','contradiction','mailer','receipt','false','shop','false','2026-12-25 19:31:41.585521+00','2026-12-25 19:31:41.585521+00','2026-12-25 23:31:41.585521+00',NULL,NULL,NULL,'1','false','3'),
('9','mismatch/credit/wallet','true','mismatch','wallet','credit','false','shop','false','2026-12-25 19:31:41.672188+00','2026-12-25 19:31:41.672188+00','2026-12-25 23:31:41.672188+00',NULL,NULL,NULL,'1','false','3'),
('10','provider/wallet','true','missing','wallet','credit','false','shop','false','2026-12-25 19:31:41.68931+00','2026-12-25 19:32:11.731111+00','2026-12-25 23:31:41.68931+00',NULL,NULL,NULL,'1','false','3'),
('11','account_changed/letter/fax','true','account_changed','fax','letter','false','shop','false','2026-12-25 19:31:41.714855+00','2026-12-25 19:31:41.714855+00','2026-12-25 23:31:41.714855+00',NULL,NULL,NULL,'1','false','3'),
('12','hook_failed/mirrored/mailer','true','hook_failed','mailer','mirrored','false','shop','false','2026-12-25 19:31:43.732723+00','2026-12-25 19:31:43.732723+00','2026-12-25 23:31:43.732723+00',NULL,NULL,NULL,'1','false','3'),
('13','no_worker','true','no_worker','','retired','false','shop','false','2026-12-25 19:33:41.724794+00','2026-12-25 19:33:41.724794+00','2026-12-25 23:33:41.724794+00',NULL,NULL,NULL,'1','false','3'),
('14','only_at_provider//','true','only_at_provider','','','false','shop','false','2026-12-25 19:48:21.916481+00','2026-12-25 19:48:21.916481+00','2026-12-25 23:48:21.916481+00',NULL,NULL,NULL,'1','false','3'),
('15','rejected/refund/payments','true','rejected','payments','refund','false','payments','false','2026-12-25 19:58:22.068587+00','2026-12-25 19:58:22.068587+00','2026-12-25 23:58:22.068587+00',NULL,NULL,NULL,'1','false','3'),
('16','provider/payments','true','missing','payments','refund','false','payments','false','2026-12-25 20:01:52.115948+00','2026-12-25 20:01:52.115948+00','2026-12-26 00:01:52.115948+00',NULL,NULL,NULL,'1','false','3');
INSERT INTO reconcile_installation ("id","environment","marks","recorded_at") VALUES
('1','production','{"server": "7723323912979722118", "tables": "17562", "vendor": "postgresql", "database": "17222", "timeline": "00000001"}','2026-12-25 19:30:49.379838+00');
INSERT INTO reconcile_item ("id","stage_name","tenant","provider","amount","currency","revision","state_before","risk","risk_why","status","why","state_after","trouble","granted_at","ended_at","operation_id","proposal_id","stage_id") VALUES
('1','send','acme','mailer',NULL,'','3','missing','safe','proven_absent','waiting','','','false',NULL,NULL,'8','1','14'),
('2','send','acme','mailer',NULL,'','3','failed','safe','no_effect','done','','done','false','2026-12-25 19:31:41.319034+00','2026-12-25 19:31:41.413177+00','15','2','21'),
('3','send','acme','wallet','1250','EUR','2','missing','safe','proven_absent','waiting','','','false',NULL,NULL,'20','3','26'),
('4','send','acme','bank','1250','EUR','2','unknown','safe','by_hand','recorded','','done','false','2026-12-25 19:38:21.701631+00','2026-12-25 19:38:21.722135+00','27','4','35'),
('6','send','acme','mailer',NULL,'','3','missing','safe','proven_absent','waiting','','','false',NULL,NULL,'30','7','38'),
('7','pay','acme','payments','1250','EUR','4','missing','safe','proven_absent','waiting','','','false',NULL,NULL,'35','8','50'),
('9','send','acme','mailer',NULL,'','3','missing','safe','proven_absent','granted','','','false','2026-12-25 20:11:42.241063+00',NULL,'36','10','53'),
('10','send','acme','bank','1250','EUR','2','unknown','may_duplicate','unproven','granted','','','false','2026-12-25 20:11:42.290296+00',NULL,'37','11','54');
INSERT INTO reconcile_membership ("id","user_id","team_id") VALUES
('1','1','1'),
('2','3','1');
INSERT INTO reconcile_note ("id","tenant","author","at","text","case_id","incident_id","operation_id","team_id") VALUES
('1','acme','operator','2026-12-25 19:48:21.90417+00','The bank will call back.',NULL,NULL,'11',NULL),
('2','acme','operator','2026-12-25 19:48:21.909335+00','The address does not exist.','6',NULL,'10',NULL);
INSERT INTO reconcile_operation ("id","identity","name","version","tenant","key","input","input_digest","status","team","lane","batch","subject","adopted","trace","created_at","expires_at","settled_at","erased_at","purged_at") VALUES
('1','6cbe844a9ed28b1d61c50c65b45a26735691bc67','receipt','1','acme','done','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','done','shop','interactive','','','false','','2026-12-25 19:30:49.266341+00',NULL,'2026-12-25 19:30:49.315409+00',NULL,NULL),
('2','f7e709550142e6ad843ca60d0dcf03cbb7deb98e','payout','1','acme','restored','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','unknown','shop','interactive','','','false','','2026-12-25 19:30:49.331885+00',NULL,NULL,NULL,NULL),
('3','b71c0ba14e505d3c01829ae38692df1c1f144427','receipt','1','acme','restored-and-found','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','done','shop','interactive','','','false','','2026-12-25 19:30:49.340791+00',NULL,'2026-12-25 19:30:49.410671+00',NULL,NULL),
('4','1b6fc04c0b55fe31427ca21f17900acd07bb496f','order','1','acme','done','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','done','shop','interactive','','','false','','2026-12-25 19:30:50.429496+00',NULL,'2026-12-25 19:30:50.470128+00',NULL,NULL),
('5','98c8142dfb86fa37757d36af8699c5e4bcbc7d82','order','1','acme','half-done','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','failed','shop','interactive','','','false','','2026-12-25 19:30:50.515571+00',NULL,'2026-12-25 19:30:50.558814+00',NULL,NULL),
('6','c0491ec64f3c18a8ed82e1f16e972b3f9ae33dfd','order','1','acme','first-refused','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','failed','shop','interactive','','','false','','2026-12-25 19:30:50.593089+00',NULL,'2026-12-25 19:30:50.62526+00',NULL,NULL),
('7','c509e692df72c00d66ec99c33fa6fab93f7630e6','receipt','1','acme','reply-lost','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','done','shop','interactive','','','false','','2026-12-25 19:30:50.661201+00',NULL,'2026-12-25 19:30:55.708786+00',NULL,NULL),
('8','00bed7fdd8bbc98db86facffb1270d52fb4d8b91','receipt','1','acme','missing','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','incomplete','shop','interactive','','','false','','2026-12-25 19:30:55.728917+00',NULL,NULL,NULL,NULL),
('9','b2774cfb897ea45b58718632fbfbede3da947ab9','receipt','1','acme','exhausted','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','failed','shop','interactive','','','false','','2026-12-25 19:31:05.814578+00',NULL,'2026-12-25 19:31:05.853293+00',NULL,NULL),
('10','7e5a34e519022d00afa3d7ac635860037a09a8c5','receipt','1','acme','rejected','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','failed','shop','interactive','','','false','','2026-12-25 19:31:05.880806+00',NULL,'2026-12-25 19:31:05.904964+00',NULL,NULL),
('11','2e43407d2b8a4c12bb39161e505105ee02efcfd7','payout','1','acme','unknown','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','unknown','shop','interactive','','','false','','2026-12-25 19:31:05.935981+00',NULL,NULL,NULL,NULL),
('12','671f9f88827cc240b16e4fd8a5ef0feeff06b9f6','payout','1','acme','errored','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','unknown','shop','interactive','','','false','','2026-12-25 19:31:05.988816+00',NULL,NULL,NULL,NULL),
('13','f9afe10526fdf03eaa6af930c91e912a6f68f0cf','payout','1','acme','overdue','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','unknown','shop','interactive','','','false','','2026-12-25 19:31:06.037238+00',NULL,NULL,NULL,NULL),
('14','40ea14830797363227f1a82184657d95a69664d9','receipt','1','acme','reversed','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','failed','shop','interactive','','','false','','2026-12-25 19:31:41.081759+00',NULL,'2026-12-25 19:31:41.218213+00',NULL,NULL),
('15','8cb7efa850f9369d336f67f91ec9aad16072f674','receipt','1','acme','redone','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','done','shop','interactive','','','false','','2026-12-25 19:31:41.200042+00',NULL,'2026-12-25 19:31:41.413177+00',NULL,NULL),
('16','15cd8cf944a42c3d01d65dd61b4aa9c5f4951be4','receipt','1','acme','duplicate','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','done','shop','interactive','','','false','','2026-12-25 19:31:41.442732+00',NULL,'2026-12-25 19:31:41.466295+00',NULL,NULL),
('17','5f48eb3c733ef67faab7b4342b687d2f936c7688','receipt','1','acme','contradiction','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','done','shop','interactive','','','false','','2026-12-25 19:31:41.490093+00',NULL,'2026-12-25 19:31:41.533284+00',NULL,NULL),
('18','9f5b2487c6910a7410074438b10fb7404711cc3a','credit','1','acme','adopted-and-found','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','done','shop','interactive','','','true','','2026-12-25 19:31:41.616539+00',NULL,'2026-12-25 19:31:41.664374+00',NULL,NULL),
('19','9f23dd825d32cfed56622f781222e88a55172f89','credit','1','acme','mismatch','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','incomplete','shop','interactive','','','true','','2026-12-25 19:31:41.621078+00',NULL,NULL,NULL,NULL),
('20','7e324a806c320aa0e9ba3c0739b0f4bae63487fc','credit','1','acme','adopted-and-absent','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','incomplete','shop','interactive','','','true','','2026-12-25 19:31:41.625092+00',NULL,NULL,NULL,NULL),
('21','28c65077fb386fd50f16c3ac6b72cbf29320f461','credit','1','acme','adopted-without-reference','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','unknown','shop','interactive','','','true','','2026-12-25 19:31:41.629086+00',NULL,NULL,NULL,NULL),
('22','2473f32a941ac4e4a1211ab6982230999b3ea5b5','letter','1','acme','account-changed','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','pending','shop','interactive','','','false','','2026-12-25 19:31:41.633176+00',NULL,NULL,NULL,NULL),
('23','07bdf0a5bf80cc7c44061ac96965f0b08a190bb7','mirrored','1','acme','hook-failed','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','done','shop','interactive','','','false','','2026-12-25 19:31:41.634567+00',NULL,'2026-12-25 19:31:41.731264+00',NULL,NULL),
('24','149353b441522a8cfbcd8970a53916b4e06cbcd5','retired','1','acme','no-worker','{}','44136fa355b3678a1146ad16f7e8649e94fb4fc2','pending','shop','interactive','','','false','','2026-12-25 19:31:41.636009+00',NULL,NULL,NULL,NULL),
('25','318bc1dafeb9151ee565b6f8425ab5ca6da4b2bc','receipt','1','acme','cancelled','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','cancelled','shop','interactive','','','false','','2026-12-25 19:31:41.637375+00',NULL,'2026-12-25 19:31:41.640508+00',NULL,NULL),
('26','41941378c7cfb860840e7b37a0b952c35acea33c','order','1','acme','paused','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','pending','shop','interactive','winter','','false','','2026-12-25 19:31:41.641617+00',NULL,NULL,NULL,NULL),
('27','5043e468aa183c9fbad885e7739e3f40b7d753ac','payout','1','acme','recorded-by-hand','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','done','shop','interactive','','','false','','2026-12-25 19:35:01.667201+00',NULL,'2026-12-25 19:38:21.722135+00',NULL,NULL),
('28','73676514eb620508d5a6c201ae82df6b0b2e8b94','payout','1','acme','on-a-statement','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','done','shop','interactive','','','false','','2026-12-25 19:38:21.734861+00',NULL,'2026-12-25 19:41:41.806775+00',NULL,NULL),
('29','e20115e2499305f08da6e75939cc7780d0edea3b','payout','1','acme','on-a-preview','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','unknown','shop','interactive','','','false','','2026-12-25 19:41:41.822333+00',NULL,NULL,NULL,NULL),
('30','434e8a61c2f596b699edcb24a57ed59476f891fc','receipt','1','acme','proposed','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','incomplete','shop','interactive','','','false','','2026-12-25 19:45:01.873477+00',NULL,NULL,NULL,NULL),
('31','4eeda98a7f0465a735de5dd85c7b7768d3ba5f65','receipt','1','acme','erased','{}','f533302afaa4909224bef437e5a2be2339d89156','done','shop','interactive','','','false','','2026-12-25 19:48:21.924084+00',NULL,'2026-12-25 19:48:21.948859+00','2026-12-25 19:51:41.947331+00',NULL),
('32','ebaba20c41ace61d842340a8068b7b3c95ffb1ed','receipt','1','acme','purged','{}','f533302afaa4909224bef437e5a2be2339d89156','done','shop','interactive','','','false','','2026-12-25 19:51:41.952917+00',NULL,'2026-12-25 19:51:41.979026+00','2026-12-25 19:55:01.979048+00','2026-12-25 19:55:01.979048+00'),
('33','982d8f9f837f6ca0443a6c1467c5e3b9d076e49a','refund','1','acme','done','{"email": "buyer@example.com", "amount": 1250, "payment": "done", "currency": "EUR"}','dc85b77a9e11c5ec3ab9912670f11476ae9e343a','done','payments','interactive','','done','false','','2026-12-25 19:55:01.997265+00',NULL,'2026-12-25 19:55:02.088299+00',NULL,NULL),
('34','f952e49dc71022e097d0928b9450f06d2edd4609','refund','1','acme','refused','{"email": "buyer@example.com", "amount": 1250, "payment": "refused", "currency": "EUR"}','2ec8fe37e949192018270bc235388defb2776884','failed','payments','interactive','','refused','false','','2026-12-25 19:58:22.021926+00',NULL,'2026-12-25 19:58:22.068587+00',NULL,NULL),
('35','9ad20eeadfe7742911b7c0a850269b79e9cae9eb','refund','1','acme','missing','{"email": "buyer@example.com", "amount": 1250, "payment": "missing", "currency": "EUR"}','17dc8d93968ca83619a42ac91c7a708083d50873','incomplete','payments','interactive','','missing','false','','2026-12-25 20:01:42.044635+00',NULL,NULL,NULL,NULL),
('36','c492083c81f2ac532721e671d80dba8201237816','receipt','1','acme','granted','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','incomplete','shop','interactive','','','false','','2026-12-25 20:05:02.069701+00',NULL,NULL,NULL,NULL),
('37','98aa85f09567397d899cc16022ba3b6bc645c267','payout','1','acme','granted','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','unknown','shop','interactive','','','false','','2026-12-25 20:08:22.092799+00',NULL,NULL,NULL,NULL),
('38','d6f7081988d175b2711e4f68ce7ffcaf18638761','receipt','1','acme','accepted','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','pending','shop','interactive','','','false','','2026-12-25 20:11:42.120496+00',NULL,NULL,NULL,NULL),
('39','76ab97258abecdd2174fcc1da63882a6b4e04a63','receipt','1','acme','webhook-unread','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','pending','shop','interactive','','','false','','2026-12-25 20:11:42.123499+00',NULL,NULL,NULL,NULL),
('40','a684bbd7edc3bd9428fea8d6944d6e0444af1611','refund','1','acme','accepted','{"email": "buyer@example.com", "amount": 1250, "payment": "accepted", "currency": "EUR"}','e38b0f660439bac8fb7207e1d8163b4f26354b2c','pending','payments','interactive','','accepted','false','','2026-12-25 20:11:42.12589+00',NULL,NULL,NULL,NULL),
('41','61b8a661dd1a61f5500424de4ed2817351021d77','receipt','1','acme','sending','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','pending','shop','interactive','','','false','','2026-12-25 20:11:42.328437+00',NULL,NULL,NULL,NULL),
('42','92ffb990fed94431e69fe7b0fc7f59266b3433c1','payout','1','acme','sending','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','pending','shop','interactive','','','false','','2026-12-25 20:11:42.335013+00',NULL,NULL,NULL,NULL),
('43','bfa04c913ed71d0b5c1f0b2c5e1d977613f37a5e','charge','1','acme','sending','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','pending','shop','interactive','','','false','','2026-12-25 20:11:42.342115+00',NULL,NULL,NULL,NULL),
('44','80cdf69a342101c2e8422af4a8027bed8442aa38','credit','1','acme','sending','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','pending','shop','interactive','','','false','','2026-12-25 20:11:42.349469+00',NULL,NULL,NULL,NULL),
('45','a6ffb2c452ab8502129da98b9da8f53063fd4542','receipt','1','acme','marked-but-not-sent','{"to": "buyer@example.com", "text": "Grüße, 订单 ''A''"}','f533302afaa4909224bef437e5a2be2339d89156','pending','shop','interactive','','','false','','2026-12-25 20:11:42.356701+00',NULL,NULL,NULL,NULL),
('46','a7ea2db94fa29121a17311f32fd399b21f9afa33','order','1','acme','ready','{"to": "seller@example.com", "amount": 1250, "currency": "EUR"}','7863354b490aec6b84025fee9755457f4634a782','pending','shop','interactive','','','false','','2026-12-25 20:11:42.362742+00',NULL,NULL,NULL,NULL);
INSERT INTO reconcile_pause ("id","scope","target","actor","reason","since","until") VALUES
('2','look_first','','operator','','2026-12-25 19:30:49.331885+00','2026-12-25 19:30:49.378497+00'),
('3','batch','order/winter','operator','Prices are being checked.','2026-12-25 19:31:41.643312+00',NULL),
('4','provider','fax','operator','The line is down.','2026-12-25 19:31:41.644502+00',NULL);
INSERT INTO reconcile_proposal ("id","action","params","key","state","tenant","operation_names","count","totals","risk","digest","requires","reason","proposer_name","created_at","submitted_at","approved_at","expires_at","ended_at","ended_by","ended_why","ended_note","operation_id","proposer_id") VALUES
('1','redo','{}','','draft','acme','["receipt"]','1','{}','safe','','[]','','','2026-12-25 19:31:05.771502+00',NULL,NULL,NULL,NULL,'','','','8',NULL),
('2','redo','{}','','done','acme','["receipt"]','1','{}','safe','f18f603210d878451439d81c16469152763958d03e59959cd68683c831ec2fe2','[[1, ""]]','The mailbox was full.','operator','2026-12-25 19:31:41.310006+00','2026-12-25 19:31:41.310006+00','2026-12-25 19:31:41.319034+00','2026-12-26 19:31:41.319034+00','2026-12-25 19:31:41.413177+00','','','','15','1'),
('3','redo','{}','','draft','acme','["credit"]','1','{"EUR": 1250}','safe','','[]','','','2026-12-25 19:31:41.68931+00',NULL,NULL,NULL,NULL,'','','','20',NULL),
('4','record','{"outcome": "done", "provider_ref": ""}','','done','acme','["payout"]','1','{"EUR": 1250}','safe','d4ff766841b81580f805875aed8d527f583ba255aba40ed0b59157c9dd86ff9f','[[1, ""]]','It is on the bank''s own page.','operator','2026-12-25 19:38:21.695405+00','2026-12-25 19:38:21.695405+00','2026-12-25 19:38:21.701631+00','2026-12-26 19:38:21.701631+00','2026-12-25 19:38:21.701631+00','','','','27','1'),
('5','statement','{"digest": "ddb6c974d460fd790e5cc1d684954b4790d5f26f45d15a882b3e0077b2101044", "statement": 1}','ddb6c974d460fd790e5cc1d684954b4790d5f26f45d15a882b3e0077b2101044','done','acme','["payout"]','1','{"EUR": 1250}','safe','1a0b0b21ab691b52ee1615f490b247e449851e8b157e9d5f5c8bc9f9115bfaac','[[1, ""]]','','operator','2026-12-25 19:41:41.782971+00','2026-12-25 19:41:41.782971+00','2026-12-25 19:41:41.787523+00','2026-12-26 19:41:41.787523+00','2026-12-25 19:41:41.787523+00','','','',NULL,'1'),
('6','redo','{}','','void','acme','["receipt"]','1','{}','safe','','[]','','','2026-12-25 19:45:11.928772+00',NULL,NULL,NULL,'2026-12-25 19:48:21.897713+00','','superseded','','30',NULL),
('7','redo','{}','','pending','acme','["receipt"]','1','{}','safe','7e4af46df022946a75a8cc3f5be8b1564603c1e4d44209a35fdf6d1d430f0ed3','[[1, ""]]','The buyer asked again.','operator','2026-12-25 19:48:21.897713+00','2026-12-25 19:48:21.897713+00',NULL,'2026-12-26 19:48:21.897713+00',NULL,'','','','30','1'),
('8','redo','{}','','draft','acme','["refund"]','1','{"EUR": 1250}','safe','','[]','','','2026-12-25 20:01:52.115948+00',NULL,NULL,NULL,NULL,'','','','35',NULL),
('9','redo','{}','','void','acme','["receipt"]','1','{}','safe','','[]','','','2026-12-25 20:05:12.120998+00',NULL,NULL,NULL,'2026-12-25 20:11:42.230808+00','','superseded','','36',NULL),
('10','redo','{}','','running','acme','["receipt"]','1','{}','safe','d5d8eeeb7dca21063419a55d5569bb395b38cfecc7ca9d0b350119bee9d0a8ac','[[1, ""]]','','operator','2026-12-25 20:11:42.230808+00','2026-12-25 20:11:42.230808+00','2026-12-25 20:11:42.241063+00','2026-12-26 20:11:42.241063+00',NULL,'','','','36','1'),
('11','redo','{}','','running','acme','["payout"]','1','{"EUR": 1250}','may_duplicate','2416dc57c4cebd05beda2792e3b8805e2898ca6dd345cd834d05fcf8a3d11ced','[[1, ""]]','','operator','2026-12-25 20:11:42.283362+00','2026-12-25 20:11:42.283362+00','2026-12-25 20:11:42.290296+00','2026-12-26 20:11:42.290296+00',NULL,'','','','37','1');
INSERT INTO reconcile_stage ("id","name","position","after","handler","provider","account","tenant","amount","currency","reference","provider_ref","state","concern","troubled","revision","known","result","last_error","changed_at","lane","step","due_at","leased_until","review_at","operation_id") VALUES
('1','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rc7adg5t43qzq5bryph5fww5ot7iqz','mes_de1db00c091ab0a6','done','','false','2','{"sends": [[1798227049.3111434, 1798227059.3111434, "effect", 0, false, false]], "done_at": 1798227049.3154092, "effects": {"rc7adg5t43qzq5bryph5fww5ot7iqz": {"mes_de1db00c091ab0a6": 2}}, "ended_at": 1798227049.3154092, "requests": 1, "present_at": 1798227049.3154092}','{}','','2026-12-25 19:30:49.315409+00','interactive','',NULL,NULL,NULL,'1'),
('2','send','0','','payout@1/send:bank','bank','','acme','1250','EUR','rcyhmekxj6lrumbqeuf4hgmiakyysd','','unknown','unknown','true','1','{"restored": [1798227049.331885, 1798227049.3624635, "lapsed", 0, false, false]}','{}','','2026-12-25 19:30:49.362463+00','interactive','',NULL,NULL,NULL,'2'),
('3','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rct7op3iouqfwtopjic76pnc6ufrnb','mes_9cc8277a24ce7a40','done','','false','2','{"done_at": 1798227049.410671, "effects": {"rct7op3iouqfwtopjic76pnc6ufrnb": {"mes_9cc8277a24ce7a40": 2}}, "lookups": 1, "requests": 1, "restored": [1798227049.331885, 1798227049.3624635, "lapsed", 0, false, false], "looked_at": 1798227049.4073672, "present_at": 1798227049.410671}','{}','','2026-12-25 19:30:49.410671+00','interactive','',NULL,NULL,NULL,'3'),
('4','reserve','0','','order@1/reserve:','','','acme',NULL,'','rcvevk3gfqpejvufbwnhhw6emcfhfa','','done','','false','2','{"sends": [[1798227050.448319, 1798227080.448319, "effect", 0, false, false]], "done_at": 1798227050.4518478, "effects": {"rcvevk3gfqpejvufbwnhhw6emcfhfa": {"": 2}}, "ended_at": 1798227050.4518478, "present_at": 1798227050.4518478}','{"shelf": 7}','','2026-12-25 19:30:50.451848+00','interactive','',NULL,NULL,NULL,'4'),
('5','pay','1','reserve','order@1/pay:wallet','wallet','','acme','1250','EUR','rc7ir6uv4gqk3cw6t4pctsoaaunr53','mes_8d2a1f85ab9a4a99','done','','false','3','{"sends": [[1798227050.4574058, 1798227060.4574058, "effect", 0, true, false]], "done_at": 1798227050.4615085, "effects": {"rc7ir6uv4gqk3cw6t4pctsoaaunr53": {"mes_8d2a1f85ab9a4a99": 2}}, "ended_at": 1798227050.4615085, "requests": 1, "present_at": 1798227050.4615085}','{}','','2026-12-25 19:30:50.461509+00','interactive','',NULL,NULL,NULL,'4'),
('6','notify','2','pay','order@1/notify:mailer','mailer','','acme',NULL,'','rcpdn6lbv2eocuj26hf35z5ztmfwei','mes_27a4bd1649ee3d2d','done','','false','3','{"sends": [[1798227050.467055, 1798227060.467055, "effect", 0, false, false]], "done_at": 1798227050.4701283, "effects": {"rcpdn6lbv2eocuj26hf35z5ztmfwei": {"mes_27a4bd1649ee3d2d": 2}}, "ended_at": 1798227050.4701283, "requests": 1, "present_at": 1798227050.4701283}','{}','','2026-12-25 19:30:50.470128+00','interactive','',NULL,NULL,NULL,'4'),
('7','reserve','0','','order@1/reserve:','','','acme',NULL,'','rcpsw7vqmc7x7fqopx55ajwnfrumyq','','done','','false','2','{"sends": [[1798227050.5366156, 1798227080.5366156, "effect", 0, false, false]], "done_at": 1798227050.5404308, "effects": {"rcpsw7vqmc7x7fqopx55ajwnfrumyq": {"": 2}}, "ended_at": 1798227050.5404308, "present_at": 1798227050.5404308}','{"shelf": 7}','','2026-12-25 19:30:50.540431+00','interactive','',NULL,NULL,NULL,'5'),
('8','pay','1','reserve','order@1/pay:wallet','wallet','','acme','1250','EUR','rcusqf4fgdz46wc4lujwn4xwgltojo','mes_017507d7b7828bb9','done','','false','3','{"sends": [[1798227050.5458467, 1798227060.5458467, "effect", 0, true, false]], "done_at": 1798227050.549417, "effects": {"rcusqf4fgdz46wc4lujwn4xwgltojo": {"mes_017507d7b7828bb9": 2}}, "ended_at": 1798227050.549417, "requests": 1, "present_at": 1798227050.549417}','{}','','2026-12-25 19:30:50.549417+00','interactive','',NULL,NULL,NULL,'5'),
('9','notify','2','pay','order@1/notify:mailer','mailer','','acme',NULL,'','rcqi76r7j73reomz3ama4633pmw7at','','failed','rejected','true','3','{"sends": [[1798227050.5553966, 1798227060.5553966, "rejected", 0, false, false]], "ended_at": 1798227050.5588138, "requests": 1}','{}','The provider answered 422.','2026-12-25 19:30:50.558814+00','interactive','',NULL,NULL,NULL,'5'),
('10','reserve','0','','order@1/reserve:','','','acme',NULL,'','rcc2fywq2fgsre4r3zrwbplqpvuqhe','','done','','false','2','{"sends": [[1798227050.6134415, 1798227080.6134415, "effect", 0, false, false]], "done_at": 1798227050.6170282, "effects": {"rcc2fywq2fgsre4r3zrwbplqpvuqhe": {"": 2}}, "ended_at": 1798227050.6170282, "present_at": 1798227050.6170282}','{"shelf": 7}','','2026-12-25 19:30:50.617028+00','interactive','',NULL,NULL,NULL,'6'),
('11','pay','1','reserve','order@1/pay:wallet','wallet','','acme','1250','EUR','rca6ynu5lixgq4losqzronidxjjabp','','failed','rejected','true','3','{"sends": [[1798227050.6221287, 1798227060.6221287, "rejected", 0, true, false]], "ended_at": 1798227050.6252596, "requests": 1}','{}','The provider answered 422.','2026-12-25 19:30:50.62526+00','interactive','',NULL,NULL,NULL,'6'),
('12','notify','2','pay','order@1/notify:mailer','mailer','','acme',NULL,'','rc5yrknsqgrc4dljuoq5zd22p6xagu','','waiting','','false','0','{}','{}','','2026-12-25 19:30:50.593089+00','interactive','',NULL,NULL,NULL,'6'),
('13','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rcfjkyhp3t7czar7zzwxtxrshdfj7y','mes_d1838c8d79bef5ef','done','','false','3','{"sends": [[1798227050.684157, 1798227060.684157, "unclear", 0, false, false]], "done_at": 1798227055.7087862, "effects": {"rcfjkyhp3t7czar7zzwxtxrshdfj7y": {"mes_d1838c8d79bef5ef": 2}}, "lookups": 1, "ended_at": 1798227050.6875162, "requests": 2, "retry_at": 1798227051.8346198, "looked_at": 1798227055.7057066, "present_at": 1798227055.7087862}','{}','The connection closed without a whole reply.','2026-12-25 19:30:55.708786+00','interactive','',NULL,NULL,NULL,'7'),
('14','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rcomtkr46ciqcq2sbpug4frzzhqecy','','missing','missing','true','3','{"sends": [[1798227055.7485714, 1798227065.7485714, "unclear", 0, false, false]], "lookups": 2, "ended_at": 1798227055.7517483, "requests": 3, "retry_at": 1798227056.7800932, "absent_at": 1798227065.7686923, "looked_at": 1798227065.7686923}','{}','The connection closed without a whole reply.','2026-12-25 19:31:05.771502+00','interactive','',NULL,NULL,NULL,'8'),
('15','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rckhr6jxgi43ujtmcwwiqdcz6uxcjd','','failed','exhausted','true','4','{"sends": [[1798227065.8373973, 1798227075.8373973, "not_sent", 0, false, false], [1798227065.8503363, 1798227075.8503363, "not_sent", 0, false, false]], "ended_at": 1798227065.853293, "requests": 2, "retry_at": 1798227065.853293}','{}','The provider answered 429.','2026-12-25 19:31:05.853293+00','interactive','',NULL,NULL,NULL,'9'),
('16','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rcygmqxt2wwjclz3og4355vfbxyelj','','failed','rejected','true','2','{"sends": [[1798227065.901994, 1798227075.901994, "rejected", 0, false, false]], "ended_at": 1798227065.904964, "requests": 1}','{}','The provider answered 422.','2026-12-25 19:31:05.904964+00','interactive','',NULL,NULL,NULL,'10'),
('17','send','0','','payout@1/send:bank','bank','','acme','1250','EUR','rcmfw5z2glap33vqqouwukkidfznjd','','unknown','unknown','true','2','{"sends": [[1798227065.9548705, 1798227075.9548705, "unclear", 0, false, false]], "ended_at": 1798227065.9600127, "requests": 1, "retry_at": 1798227066.996686}','{}','The connection closed without a whole reply.','2026-12-25 19:31:05.960013+00','interactive','',NULL,NULL,NULL,'11'),
('18','send','0','','payout@1/send:bank','bank','','acme','1250','EUR','rca26j7um4m7j7x4kffauxuhndcouu','','unknown','unknown','true','2','{"sends": [[1798227066.0073917, 1798227076.0073917, "errored", 0, false, false]], "ended_at": 1798227066.010857, "requests": 1, "retry_at": 1798227066.987864}','{}','The provider answered 500.','2026-12-25 19:31:06.010857+00','interactive','',NULL,NULL,NULL,'12'),
('19','send','0','','payout@1/send:bank','bank','','acme','1250','EUR','rcs3672xhv7lepcpmslgwgu76isfcy','mes_f81286baef3eb409','unknown','overdue','true','3','{"sends": [[1798227066.0562055, 1798227076.0562055, "effect", 0, false, false]], "effects": {"rcs3672xhv7lepcpmslgwgu76isfcy": {"mes_f81286baef3eb409": 1}}, "ended_at": 1798227066.0590947, "requests": 1, "present_at": 1798227066.0590947}','{}','','2026-12-25 19:31:41.057631+00','interactive','',NULL,NULL,NULL,'13'),
('20','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rc7cecyyjado6vbqy4inr2ththpjwh','mes_3b109785109e5bc0','failed','reversed','true','3','{"sends": [[1798227101.1006413, 1798227111.1006413, "effect", 0, false, false]], "done_at": 1798227101.103854, "effects": {"rc7cecyyjado6vbqy4inr2ththpjwh": {"mes_3b109785109e5bc0": 6}}, "ended_at": 1798227101.103854, "requests": 1, "present_at": 1798227101.103854}','{}','It failed at the provider.','2026-12-25 19:31:41.218213+00','interactive','',NULL,NULL,NULL,'14'),
('21','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rc67rwgiu6lhjyhtmg5qetrpsgnssi','mes_563abdc5b2e339ee','done','','true','5','{"key": 1, "round": 1, "sends": [[1798227101.2378294, 1798227111.2378294, "effect", 0, false, false], [1798227101.3959708, 1798227111.3959708, "effect", 1, false, false]], "done_at": 1798227101.4131768, "effects": {"rc67rwgiu6lhjyhtmg5qetrpsgnssi": {"mes_563abdc5b2e339ee": 2}, "rcnoqizfdwcgkonuw6krd2wi6rzohl": {"mes_26fb82c6f70f143a": 6}}, "ended_at": 1798227101.4131768, "requests": 3, "key_start": 1, "looked_at": 1798227101.3835833, "present_at": 1798227101.4131768}','{}','It failed at the provider.','2026-12-25 19:31:41.413177+00','interactive','',NULL,NULL,NULL,'15'),
('22','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rcr226ood7cvz6z3ozdtx37po6lrve','mes_4be6c3c053b58a92','done','duplicate','true','3','{"sends": [[1798227101.4632304, 1798227111.4632304, "effect", 0, false, false]], "done_at": 1798227101.4662948, "effects": {"rcr226ood7cvz6z3ozdtx37po6lrve": {"mes_4be6c3c053b58a92": 2, "mes_eed4c88bc3cdf0c4": 2}}, "ended_at": 1798227101.4662948, "requests": 2, "looked_at": 1798227101.5105507, "present_at": 1798227101.4662948}','{}','','2026-12-25 19:31:41.466295+00','interactive','',NULL,NULL,NULL,'16'),
('23','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rcrye2g7rowe4jd3nnkgicqepehh6u','mes_aa23f845e9219655','done','contradiction','true','2','{"sends": [[1798227101.530577, 1798227111.530577, "effect", 0, false, false]], "done_at": 1798227101.5332842, "effects": {"rcrye2g7rowe4jd3nnkgicqepehh6u": {"mes_aa23f845e9219655": 2}}, "ended_at": 1798227101.5332842, "requests": 2, "absent_at": 1798227101.582882, "looked_at": 1798227101.582882, "present_at": 1798227101.5332842}','{}','','2026-12-25 19:31:41.533284+00','interactive','',NULL,NULL,NULL,'17'),
('24','send','0','','credit@1/send:wallet','wallet','','acme','1250','EUR','old-1','mes_9085473f6205b30a','done','','false','2','{"adopted": [0, 1798227101.618572, "lapsed", 0, false, false], "done_at": 1798227101.6643744, "effects": {"old-1": {"mes_9085473f6205b30a": 2}}, "lookups": 1, "requests": 1, "looked_at": 1798227101.6617153, "present_at": 1798227101.6643744}','{}','','2026-12-25 19:31:41.664374+00','interactive','',NULL,NULL,NULL,'18'),
('25','send','0','','credit@1/send:wallet','wallet','','acme','1250','EUR','old-2','mes_898685ecb1718a6a','missing','mismatch','true','2','{"adopted": [0, 1798227101.6228325, "lapsed", 0, false, false], "lookups": 1, "requests": 1, "looked_at": 1798227101.669782, "mismatched": {"old-2": 1798227101.6721883}}','{}','The provider reports another amount or currency.','2026-12-25 19:31:41.672188+00','interactive','',NULL,NULL,NULL,'19'),
('26','send','0','','credit@1/send:wallet','wallet','','acme','1250','EUR','old-3','','missing','missing','true','2','{"adopted": [0, 1798227101.6268132, "lapsed", 0, false, false], "lookups": 1, "requests": 1, "absent_at": 1798227101.6868026, "looked_at": 1798227101.6868026}','{}','','2026-12-25 19:31:41.68931+00','interactive','',NULL,NULL,NULL,'20'),
('27','send','0','','credit@1/send:wallet','wallet','','acme','1250','EUR','rcwk7x5xke5dhw743337rs44kwlkye','','unknown','unknown','true','1','{"adopted": [0, 1798227101.630829, "lapsed", 0, false, false], "lookups": 2, "requests": 2, "absent_at": 1798227131.7283893, "looked_at": 1798227131.7283893, "unreferenced": true}','{}','','2026-12-25 19:31:41.630829+00','interactive','',NULL,NULL,NULL,'21'),
('28','send','0','','letter@1/send:fax','fax','old','acme',NULL,'','rcebvchof7hd2indjhfkx64a5fba3q','','ready','account_changed','true','0','{}','{}','','2026-12-25 19:31:41.633176+00','interactive','',NULL,NULL,'2026-12-25 20:12:41.772786+00','22'),
('29','send','0','','mirrored@1/send:mailer','mailer','','acme',NULL,'','rcdz5pkgusqrkuqalfwbbk6vhgvvvb','mes_345f44727d3f3d8d','done','hook_failed','true','2','{"sends": [[1798227101.7273953, 1798227111.7273953, "effect", 0, false, false]], "done_at": 1798227101.7312636, "effects": {"rcdz5pkgusqrkuqalfwbbk6vhgvvvb": {"mes_345f44727d3f3d8d": 2}}, "ended_at": 1798227101.7312636, "requests": 1, "present_at": 1798227101.7312636, "hook_failures": 12}','{}','','2026-12-25 19:31:41.731264+00','interactive','',NULL,NULL,'2026-12-25 20:22:51.757598+00','23'),
('30','send','0','','retired@1/send:','','','acme',NULL,'','rcr4snhla3oeisg3v2pvsty4y2bbw5','','ready','no_worker','true','0','{}','{}','','2026-12-25 19:31:41.636009+00','interactive','send','2026-12-25 19:31:41.636009+00',NULL,NULL,'24'),
('31','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rct2cx6c5svp6gqwmmf2zne25puagm','','cancelled','','false','1','{"cancelled": true}','{}','','2026-12-25 19:31:41.640508+00','interactive','',NULL,NULL,NULL,'25'),
('32','reserve','0','','order@1/reserve:','','','acme',NULL,'','rcbtjfdonhaj5bs6nfqd3w5k63iuek','','ready','','false','0','{}','{}','','2026-12-25 19:31:41.641617+00','interactive','send','2026-12-25 19:31:41.641617+00',NULL,NULL,'26'),
('33','pay','1','reserve','order@1/pay:wallet','wallet','','acme','1250','EUR','rcowpqrec4mb46efv7ieqqoqejn3np','','waiting','','false','0','{}','{}','','2026-12-25 19:31:41.641617+00','interactive','',NULL,NULL,NULL,'26'),
('34','notify','2','pay','order@1/notify:mailer','mailer','','acme',NULL,'','rcxawejlv2k3oigddwlfn2bjlia46x','','waiting','','false','0','{}','{}','','2026-12-25 19:31:41.641617+00','interactive','',NULL,NULL,NULL,'26'),
('35','send','0','','payout@1/send:bank','bank','','acme','1250','EUR','rcdbzux3oij3we6xfapw3cwzeimmgu','','done','','true','3','{"sends": [[1798227301.6926932, 1798227311.6926932, "unclear", 0, false, false]], "done_at": 1798227501.7221353, "effects": {"rcdbzux3oij3we6xfapw3cwzeimmgu": {"": 2}}, "ended_at": 1798227301.6955085, "requests": 1, "retry_at": 1798227302.7812316, "present_at": 1798227501.7221353, "ruled_done_at": 1798227501.7221353}','{}','The connection closed without a whole reply.','2026-12-25 19:38:21.722135+00','interactive','',NULL,NULL,NULL,'27'),
('36','send','0','','payout@1/send:bank','bank','','acme','1250','EUR','rchdou77j6bhq4qtw3tatwa3joudui','mes_a36fa6c756b3c1af','done','','true','3','{"sends": [[1798227501.7611616, 1798227511.7611616, "unclear", 0, false, false]], "done_at": 1798227701.806775, "effects": {"rchdou77j6bhq4qtw3tatwa3joudui": {"mes_a36fa6c756b3c1af": 2}}, "ended_at": 1798227501.7645147, "requests": 1, "retry_at": 1798227502.8506548, "present_at": 1798227701.806775}','{}','The connection closed without a whole reply.','2026-12-25 19:41:41.806775+00','interactive','',NULL,NULL,NULL,'28'),
('37','send','0','','payout@1/send:bank','bank','','acme','1250','EUR','rcqm42gkm3begjfclfp72klecfyiqn','','unknown','unknown','true','2','{"sends": [[1798227701.8465567, 1798227711.8465567, "unclear", 0, false, false]], "ended_at": 1798227701.8497918, "requests": 1, "retry_at": 1798227702.995717}','{}','The connection closed without a whole reply.','2026-12-25 19:41:41.849792+00','interactive','',NULL,NULL,NULL,'29'),
('38','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rclsq4aasjeondcl2ln4gvbqzklc7n','','missing','missing','true','3','{"sends": [[1798227901.9010391, 1798227911.9010391, "unclear", 0, false, false]], "lookups": 2, "ended_at": 1798227901.9041612, "requests": 3, "retry_at": 1798227902.893782, "absent_at": 1798227911.9259622, "looked_at": 1798227911.9259622}','{}','The connection closed without a whole reply.','2026-12-25 19:45:11.928772+00','interactive','',NULL,NULL,NULL,'30'),
('39','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rcz5zh3xe5jgweqs553udhgw2abdxc','mes_8ce0013bfa6eff89','done','','false','2','{"sends": [[1798228101.946664, 1798228111.946664, "effect", 0, false, false]], "done_at": 1798228101.9488587, "effects": {"rcz5zh3xe5jgweqs553udhgw2abdxc": {"mes_8ce0013bfa6eff89": 2}}, "ended_at": 1798228101.9488587, "requests": 1, "present_at": 1798228101.9488587}','{}','','2026-12-25 19:48:21.948859+00','interactive','',NULL,NULL,NULL,'31'),
('41','hold','0','','refund@1/hold:','','','acme',NULL,'','rcziwnalbcpd7533d745yiuqpxy3pc','','done','','false','2','{"sends": [[1798228502.025857, 1798228532.025857, "effect", 0, false, false]], "done_at": 1798228502.0388818, "effects": {"rcziwnalbcpd7533d745yiuqpxy3pc": {"": 2}}, "ended_at": 1798228502.0388818, "present_at": 1798228502.0388818}','{}','','2026-12-25 19:55:02.038882+00','interactive','',NULL,NULL,NULL,'33'),
('42','pay','1','hold','refund@1/pay:payments','payments','','acme','1250','EUR','rcmeqv5hiwcrw73i7evw7lupaw3gix','ref_79faa84e5a5ae480','done','','false','3','{"sends": [[1798228502.0452332, 1798228512.0452332, "effect", 0, false, false]], "hooked": "done ", "done_at": 1798228502.0538375, "effects": {"rcmeqv5hiwcrw73i7evw7lupaw3gix": {"ref_79faa84e5a5ae480": 2}}, "ended_at": 1798228502.0538375, "requests": 1, "present_at": 1798228502.0538375}','{}','','2026-12-25 19:55:02.053838+00','interactive','',NULL,NULL,NULL,'33'),
('43','post','2','pay','refund@1/post:','','','acme',NULL,'','rcvzz6wyfhwkqigzb3b2dgoiolsmdm','','done','','false','3','{"sends": [[1798228502.060916, 1798228532.060916, "effect", 0, false, false]], "done_at": 1798228502.070269, "effects": {"rcvzz6wyfhwkqigzb3b2dgoiolsmdm": {"": 2}}, "ended_at": 1798228502.070269, "present_at": 1798228502.070269}','{}','','2026-12-25 19:55:02.070269+00','interactive','',NULL,NULL,NULL,'33'),
('44','notify','3','pay post','refund@1/notify:mail','mail','','acme',NULL,'','rcacpxgkgna7eowahvix2g2ne7squq','mes_5784c6acff60058b','done','','false','3','{"sends": [[1798228502.0758495, 1798228512.0758495, "effect", 0, false, false]], "done_at": 1798228502.0882988, "effects": {"rcacpxgkgna7eowahvix2g2ne7squq": {"mes_5784c6acff60058b": 2}}, "ended_at": 1798228502.0882988, "requests": 1, "present_at": 1798228502.0882988}','{}','','2026-12-25 19:55:02.088299+00','interactive','',NULL,NULL,NULL,'33'),
('45','hold','0','','refund@1/hold:','','','acme',NULL,'','rcruazx7fw57f23avsjmv7pjow3gz6','','done','','false','2','{"sends": [[1798228702.044738, 1798228732.044738, "effect", 0, false, false]], "done_at": 1798228702.0552473, "effects": {"rcruazx7fw57f23avsjmv7pjow3gz6": {"": 2}}, "ended_at": 1798228702.0552473, "present_at": 1798228702.0552473}','{}','','2026-12-25 19:58:22.055247+00','interactive','',NULL,NULL,NULL,'34'),
('46','pay','1','hold','refund@1/pay:payments','payments','','acme','1250','EUR','rcabte6qn4lgnte67sfpiyar5vwcqn','','failed','rejected','true','3','{"sends": [[1798228702.0609798, 1798228712.0609798, "rejected", 0, false, false]], "hooked": "failed rejected", "ended_at": 1798228702.0685873, "requests": 1}','{}','The provider answered 422.','2026-12-25 19:58:22.068587+00','interactive','',NULL,NULL,NULL,'34'),
('47','post','2','pay','refund@1/post:','','','acme',NULL,'','rcpbr54lqykgnwahmz3intbxsho5iy','','waiting','','false','0','{}','{}','','2026-12-25 19:58:22.021926+00','interactive','',NULL,NULL,NULL,'34'),
('48','notify','3','pay post','refund@1/notify:mail','mail','','acme',NULL,'','rcibmqsawsxquzyuuglbaklxus57xs','','waiting','','false','0','{}','{}','','2026-12-25 19:58:22.021926+00','interactive','',NULL,NULL,NULL,'34'),
('49','hold','0','','refund@1/hold:','','','acme',NULL,'','rcin2a6qg4m7nlfvocqxpfibyodrtz','','done','','false','2','{"sends": [[1798228902.0709612, 1798228932.0709612, "effect", 0, false, false]], "done_at": 1798228902.0808659, "effects": {"rcin2a6qg4m7nlfvocqxpfibyodrtz": {"": 2}}, "ended_at": 1798228902.0808659, "present_at": 1798228902.0808659}','{}','','2026-12-25 20:01:42.080866+00','interactive','',NULL,NULL,NULL,'35'),
('50','pay','1','hold','refund@1/pay:payments','payments','','acme','1250','EUR','rcvyel46rhxvdpqgjevrc3642drjuj','','missing','missing','true','4','{"sends": [[1798228902.087287, 1798228912.087287, "unclear", 0, false, false]], "hooked": "missing missing", "lookups": 2, "ended_at": 1798228902.0955422, "requests": 3, "retry_at": 1798228903.2862976, "absent_at": 1798228912.113019, "looked_at": 1798228912.113019}','{}','The connection closed without a whole reply.','2026-12-25 20:01:52.115948+00','interactive','',NULL,NULL,NULL,'35'),
('51','post','2','pay','refund@1/post:','','','acme',NULL,'','rcrx7ah5ijlwjuriwdgpouy62q7som','','waiting','','false','0','{}','{}','','2026-12-25 20:01:42.044635+00','interactive','',NULL,NULL,NULL,'35'),
('52','notify','3','pay post','refund@1/notify:mail','mail','','acme',NULL,'','rc3zwdrid4qegynshq3vn7jolzwffo','','waiting','','false','0','{}','{}','','2026-12-25 20:01:42.044635+00','interactive','',NULL,NULL,NULL,'35'),
('53','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rcwjuyplvjgkaxqvguzqv43kkdemyk','','missing','missing','true','3','{"grant": [1798229502.2663765, 1798315902.241063, "safe", 3, "proposal-10", 0, 0], "sends": [[1798229102.0902317, 1798229112.0902317, "unclear", 0, false, false]], "lookups": 2, "ended_at": 1798229102.0928829, "requests": 3, "retry_at": 1798229103.1263094, "absent_at": 1798229112.1179166, "looked_at": 1798229112.1179166}','{}','The connection closed without a whole reply.','2026-12-25 20:05:12.120998+00','interactive','lookup','2026-12-25 20:11:42.266376+00',NULL,'2026-12-26 20:11:42.241063+00','36'),
('54','send','0','','payout@1/send:bank','bank','','acme','1250','EUR','rcf6tmqoqemm37zmfcufopycfx5fy7','','unknown','unknown','true','2','{"grant": [1798229502.3132603, 1798315902.290296, "may_duplicate", 2, "proposal-11", 0, 0], "sends": [[1798229302.119964, 1798229312.119964, "unclear", 0, false, false]], "ended_at": 1798229302.1236372, "requests": 1, "retry_at": 1798229303.1460667}','{}','The connection closed without a whole reply.','2026-12-25 20:08:22.123637+00','interactive','send','2026-12-25 20:11:42.31326+00',NULL,'2026-12-26 20:11:42.290296+00','37'),
('55','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rcnf7hgika7yuse5uq4wx2vusdhakw','mes_7387292d217df481','accepted','','false','2','{"sends": [[1798229502.1540837, 1798229512.1540837, "effect", 0, false, false]], "effects": {"rcnf7hgika7yuse5uq4wx2vusdhakw": {"mes_7387292d217df481": 1}}, "ended_at": 1798229502.157318, "requests": 1, "present_at": 1798229502.157318}','{}','','2026-12-25 20:11:42.157318+00','interactive','lookup','2026-12-25 20:11:47.157318+00',NULL,NULL,'38'),
('56','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rc6f32ypp6v4dpf7pkjp6j7kxzbpvi','mes_1573869791213594','accepted','','false','2','{"sends": [[1798229502.1637945, 1798229512.1637945, "effect", 0, false, false]], "effects": {"rc6f32ypp6v4dpf7pkjp6j7kxzbpvi": {"mes_1573869791213594": 1}}, "ended_at": 1798229502.1667733, "requests": 1, "present_at": 1798229502.1667733}','{}','','2026-12-25 20:11:42.166773+00','interactive','lookup','2026-12-25 20:11:47.166773+00',NULL,NULL,'39'),
('57','hold','0','','refund@1/hold:','','','acme',NULL,'','rcoxa3hlbp7bbc54v63qdlqmn6ej7i','','done','','false','2','{"sends": [[1798229502.1727233, 1798229532.1727233, "effect", 0, false, false]], "done_at": 1798229502.1844487, "effects": {"rcoxa3hlbp7bbc54v63qdlqmn6ej7i": {"": 2}}, "ended_at": 1798229502.1844487, "present_at": 1798229502.1844487}','{}','','2026-12-25 20:11:42.184449+00','interactive','',NULL,NULL,NULL,'40'),
('58','pay','1','hold','refund@1/pay:payments','payments','','acme','1250','EUR','rcamwwgxadw5qoa6r5qdyz62lodfcb','ref_2afa7f096fe153b9','accepted','','false','3','{"sends": [[1798229502.1910458, 1798229512.1910458, "effect", 0, false, false]], "hooked": "accepted ", "effects": {"rcamwwgxadw5qoa6r5qdyz62lodfcb": {"ref_2afa7f096fe153b9": 1}}, "ended_at": 1798229502.1998422, "requests": 1, "present_at": 1798229502.1998422}','{}','','2026-12-25 20:11:42.199842+00','interactive','lookup','2026-12-25 20:11:47.199842+00',NULL,NULL,'40'),
('59','post','2','pay','refund@1/post:','','','acme',NULL,'','rc5lv2ccsamgt7xxcx2oenxspf2jfg','','waiting','','false','0','{}','{}','','2026-12-25 20:11:42.12589+00','interactive','',NULL,NULL,NULL,'40'),
('60','notify','3','pay post','refund@1/notify:mail','mail','','acme',NULL,'','rcwjgjmi3ct4ltzdhusdfxktigtpot','','waiting','','false','0','{}','{}','','2026-12-25 20:11:42.12589+00','interactive','',NULL,NULL,NULL,'40'),
('61','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rcjooenhsm5wzd7aw3lms4kx4gegdz','','sending','','false','1','{"sends": [[1798229502.3330238, 1798229512.3330238, "", 0, false, false]]}','{}','','2026-12-25 20:11:42.333024+00','interactive','',NULL,'2026-12-25 20:11:53.333024+00',NULL,'41'),
('62','send','0','','payout@1/send:bank','bank','','acme','1250','EUR','rcbta2rgdexubhls7z4mxakbxrj5qv','','sending','','false','1','{"sends": [[1798229502.3398495, 1798229512.3398495, "", 0, false, false]]}','{}','','2026-12-25 20:11:42.339849+00','interactive','',NULL,'2026-12-25 20:11:53.339849+00',NULL,'42'),
('63','send','0','','charge@1/send:cards','cards','','acme','1250','EUR','rctsjynlsjjvpsijwqjamr4dqg2d6w','','sending','','false','1','{"sends": [[1798229502.3468807, 1798229512.3468807, "", 0, true, false]]}','{}','','2026-12-25 20:11:42.346881+00','interactive','',NULL,'2026-12-25 20:11:53.346881+00',NULL,'43'),
('64','send','0','','credit@1/send:wallet','wallet','','acme','1250','EUR','rcssm45ooth5rdjq7vwscrubipk35t','','sending','','false','1','{"sends": [[1798229502.3545163, 1798229512.3545163, "", 0, true, false]]}','{}','','2026-12-25 20:11:42.354516+00','interactive','',NULL,'2026-12-25 20:11:53.354516+00',NULL,'44'),
('65','send','0','','receipt@1/send:mailer','mailer','','acme',NULL,'','rco26ndbrdsgw7t6kdtyzqe6wi3j36','','sending','','false','1','{"sends": [[1798229502.3615596, 1798229512.3615596, "", 0, false, false]]}','{}','','2026-12-25 20:11:42.36156+00','interactive','',NULL,'2026-12-25 20:11:53.36156+00',NULL,'45'),
('66','reserve','0','','order@1/reserve:','','','acme',NULL,'','rcjkqmbuv3ynfwl236cs77zsjopa57','','ready','','false','0','{}','{}','','2026-12-25 20:11:42.362742+00','interactive','send','2026-12-25 20:11:42.362742+00',NULL,NULL,'46'),
('67','pay','1','reserve','order@1/pay:wallet','wallet','','acme','1250','EUR','rcacn75rmo4aes7x56mplzerk4mhve','','waiting','','false','0','{}','{}','','2026-12-25 20:11:42.362742+00','interactive','',NULL,NULL,NULL,'46'),
('68','notify','2','pay','order@1/notify:mailer','mailer','','acme',NULL,'','rcnhcynn5rkusbu7evp6zzjx4vo3d3','','waiting','','false','0','{}','{}','','2026-12-25 20:11:42.362742+00','interactive','',NULL,NULL,NULL,'46');
INSERT INTO reconcile_statement ("id","name","provider","tenant","operation","period_start","period_end","options","size","has_file","created_by","created_at","state","run","job","done","total","header","problem","summary","digest","applied","applied_by","applied_at","pruned") VALUES
('1','on-a-statement.csv','bank','acme','',NULL,NULL,'{}','146','false','operator','2026-12-25 19:41:41.754064+00','applied','2','','1','1','{}','{}',E'{"plan": {"lines": {"twice": 0, "agreed": 0, "differs": 0, "settles": 1, "only_here": 0, "only_provider": 0}, "parts": 1, "totals": {"EUR": 1250}}, "rows": 1, "notes": [{"values": {}, "pattern": "The file covers too short a time for anything to count as \\"only here\\"."}], "counts": {"twice": 0, "agreed": 0, "differs": 0, "settles": 1, "only_here": 0, "only_provider": 0}, "layout": {"values": {}, "pattern": "Plain headers"}, "period": null, "totals": {"EUR": {"file": 1250, "twice": 0, "agreed": 0, "differs": 0, "settles": 1250, "ties_out": true, "only_here": 0, "only_provider": 0}}, "verdicts": {"happened": 1}}','ddb6c974d460fd790e5cc1d684954b4790d5f26f45d15a882b3e0077b2101044','{"evidence": 1}','operator','2026-12-25 19:41:41.813795+00','false'),
('2','on-a-preview.csv','bank','acme','',NULL,NULL,'{}','146','true','operator','2026-12-25 19:45:01.848655+00','preview','2','','1','4','{"labels": ["reference", "provider_ref", "status", "amount", "currency", "date"], "sample": [["rcqm42gkm3begjfclfp72klecfyiqn", "mes_1f01ea71219bb9f1", "delivered", "12.50", "EUR", "2026-12-25T19:30:52Z"]], "columns": {"date": "date", "amount": "amount", "status": "status", "currency": "currency", "reference": "reference", "provider_ref": "provider_ref"}, "options": {}, "unclear": [], "signature": "c53e2d2a64383275d656c48e4f5a832d2f39b5f9921f6570fb6887c234c10169"}','{}',E'{"plan": {"lines": {"twice": 0, "agreed": 0, "differs": 0, "settles": 1, "only_here": 0, "only_provider": 0}, "parts": 1, "totals": {"EUR": 1250}}, "rows": 1, "notes": [{"values": {}, "pattern": "The file covers too short a time for anything to count as \\"only here\\"."}], "counts": {"twice": 0, "agreed": 0, "differs": 0, "settles": 1, "only_here": 0, "only_provider": 0}, "layout": {"values": {}, "pattern": "Plain headers"}, "period": null, "totals": {"EUR": {"file": 1250, "twice": 0, "agreed": 0, "differs": 0, "settles": 1250, "ties_out": true, "only_here": 0, "only_provider": 0}}, "verdicts": {"happened": 1}}','aa952799eb0053aa8e9dc3e1eb3c287def1d2a24728a4611afbe4b54baa8f4bc','{}','',NULL,'false');
INSERT INTO reconcile_statementpart ("id","kind","run","number","data","statement_id") VALUES
('2','settles','2','0',E'\\x78018d8d410ec2201444efc29a9802027a002f60d21569cc2ffc865685b6825cdfefd29dc92c26933733ce49ce761f43aed62e668cdb712b4d15280dd4926ba833e3ec89af1b283381f1569b51790113c5011ff31b770c8c0ba93bce2efd95ac3d9fa4b49d16078a424e482829c2ba62fac2cafcf1498d9aee29b7f4b3ee8661f80006423739','1'),
('3','plan','2','0',E'\\x78018d8d410ec2201444efc29a9802027a002f60d21569cc2ffc865685b6825cdfefd29dc92c26933733ce49ce761f43aed62e668cdb712b4d15280dd4926ba833e3ec89af1b283381f1569b51790113c5011ff31b770c8c0ba93bce2efd95ac3d9fa4b49d16078a424e482829c2ba62fac2cafcf1498d9aee29b7f4b3ee8661f80006423739','1'),
('4','file','0','0',E'\\x780115cd4b0e82301000d03d0937194c671009ecbd80d18d1b52da1982503e4321e1f6eafe254f595879720c8bce47ef591b65812ddab86f60c3bc4f11dcae7f7382b791d344dd1aaed40d216fb9fb881b65296918d9c9d9af1304de1a14836c4b24acdab61204cf637ffc260f4897c2c0fdf5003274cb90322a9e58d5b9a90b7aa7c9175138300f','2'),
('5','settles','2','0',E'\\x78018d4e4b0ec22014bc0b6b6278af36c801bc80892b424c8147ad504a6bd4787b9f3b9726b3984ce6672d4ab18575dee398e7ced3784ba1a4a631170ae93dad554831d3fd0249010d1a108cf72601cb91caf4a48da29080bd92e2783e31d5e680a8558f3b96e25289ad8cebd01ad5afb9d37f6c72e251735d5e7ce0a7dd3ae73ebe1136a5','2'),
('6','plan','2','0',E'\\x78018d4e4b0ec22014bc0b6b6278af36c801bc80892b424c8147ad504a6bd4787b9f3b9726b3984ce6672d4ab18575dee398e7ced3784ba1a4a631170ae93dad554831d3fd0249010d1a108cf72601cb91caf4a48da29080bd92e2783e31d5e680a8558f3b96e25289ad8cebd01ad5afb9d37f6c72e251735d5e7ce0a7dd3ae73ebe1136a5','2');
INSERT INTO reconcile_team ("id","name","on_call_since","escalate_to_id","on_call_id") VALUES
('1','shop','2026-12-25 19:30:49.262452+00',NULL,'3'),
('2','payments',NULL,NULL,NULL);
INSERT INTO reconcile_upkeepentry ("id","at","action","actor","target","summary") VALUES
('1','2026-12-25 19:30:49.351372+00','restore_declared','operator','','All calls are held.'),
('2','2026-12-25 19:30:49.381527+00','restore_confirmed','operator','','2 stages may have been sent since 2026-12-25T19:30:49.331885+00:00.');
INSERT INTO reconcile_webhookevent ("id","provider","event_id","type","reference","provider_ref","outcome","status","note","received_at","retry_at","stage_id") VALUES
('1','mailer','mes_3b109785109e5bc0','message','rc7cecyyjado6vbqy4inr2ththpjwh','mes_3b109785109e5bc0','{"kind": "rejected", "live": null, "amount": null, "reason": "It failed at the provider.", "tenant": null, "account": null, "details": {}, "currency": null, "request_id": null, "provider_ref": "mes_3b109785109e5bc0"}','applied','','2026-12-25 19:31:41.197668+00',NULL,'20'),
('2','mailer','mes_26fb82c6f70f143a','message','rcnoqizfdwcgkonuw6krd2wi6rzohl','mes_26fb82c6f70f143a','{"kind": "rejected", "live": null, "amount": null, "reason": "It failed at the provider.", "tenant": null, "account": null, "details": {}, "currency": null, "request_id": null, "provider_ref": "mes_26fb82c6f70f143a"}','applied','','2026-12-25 19:31:41.26416+00',NULL,'21'),
('3','mailer','mes_49b1b9af2975424e','message','not-ours','mes_49b1b9af2975424e','{"kind": "done", "live": null, "amount": null, "tenant": null, "account": null, "details": {}, "currency": null, "request_id": null, "provider_ref": "mes_49b1b9af2975424e"}','unmatched','No stage has its reference or id.','2026-12-25 19:31:41.266658+00','2026-12-25 20:15:12.021823+00',NULL),
('4','mailer','mes_1573869791213594','message','rc6f32ypp6v4dpf7pkjp6j7kxzbpvi','mes_1573869791213594','{"kind": "done", "live": null, "amount": null, "tenant": null, "account": null, "details": {}, "currency": null, "request_id": null, "provider_ref": "mes_1573869791213594"}','pending','','2026-12-25 20:11:42.327134+00','2026-12-25 20:11:42.327134+00',NULL);
INSERT INTO reconcile_worker ("name","lane","handlers","started_at","seen_at","alive_until","swept_at") VALUES
('another-host:9105/interactive','interactive','["campaign@1/notify:mail", "charge@1/send:cards", "credit@1/send:wallet", "export@1/completion:", "export@1/download:storage", "export@1/file:storage", "export@1/notify:mail", "letter@1/send:fax", "mirrored@1/send:mailer", "order@1/notify:mailer", "order@1/pay:wallet", "order@1/reserve:", "payout@1/send:bank", "receipt@1/send:mailer", "reconcile.statement@1/process:reconcile.statements", "refund@1/hold:", "refund@1/notify:mail", "refund@1/pay:payments", "refund@1/post:"]','2026-12-25 19:30:49.278825+00','2026-12-25 20:08:22.095166+00','2026-12-25 20:13:22.095166+00','2026-12-25 20:08:22.095166+00');
SELECT setval('auth_group_id_seq', 5);
SELECT setval('auth_group_permissions_id_seq', 27);
SELECT setval('auth_permission_id_seq', 80);
SELECT setval('auth_user_groups_id_seq', 3);
SELECT setval('auth_user_id_seq', 3);
SELECT setval('django_content_type_id_seq', 46);
SELECT setval('operations_ledgerentry_id_seq', 2);
SELECT setval('operations_payment_id_seq', 4);
SELECT setval('operations_refund_id_seq', 4);
SELECT setval('reconcile_alias_id_seq', 3);
SELECT setval('reconcile_approval_id_seq', 5);
SELECT setval('reconcile_attempt_id_seq', 48);
SELECT setval('reconcile_auditentry_id_seq', 18);
SELECT setval('reconcile_case_id_seq', 28);
SELECT setval('reconcile_evidence_id_seq', 90);
SELECT setval('reconcile_incident_id_seq', 16);
SELECT setval('reconcile_item_id_seq', 10);
SELECT setval('reconcile_membership_id_seq', 2);
SELECT setval('reconcile_note_id_seq', 2);
SELECT setval('reconcile_operation_id_seq', 46);
SELECT setval('reconcile_pause_id_seq', 4);
SELECT setval('reconcile_proposal_id_seq', 11);
SELECT setval('reconcile_stage_id_seq', 68);
SELECT setval('reconcile_statement_id_seq', 2);
SELECT setval('reconcile_statementpart_id_seq', 6);
SELECT setval('reconcile_team_id_seq', 2);
SELECT setval('reconcile_upkeepentry_id_seq', 2);
SELECT setval('reconcile_webhookevent_id_seq', 4);
SET CONSTRAINTS ALL IMMEDIATE;
CREATE OR REPLACE FUNCTION public.operations_ledgerentry_guard_delete()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (FALSE) THEN RAISE 'An entry is reversed, never deleted.' USING ERRCODE = '23000'; END IF; RETURN OLD; END $function$;
CREATE OR REPLACE FUNCTION public.operations_ledgerentry_guard_update()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (FALSE) THEN RAISE 'An entry is reversed, never changed.' USING ERRCODE = '23000'; END IF; RETURN NEW; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_approval_guard_insert()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (NOT EXISTS (SELECT 1 FROM reconcile_proposal p WHERE p.id = NEW.proposal_id AND p.proposer_id = NEW.approver_id)) THEN RAISE 'Nobody approves their own proposal.' USING ERRCODE = '23000'; END IF; RETURN NEW; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_approval_guard_update()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (NOT EXISTS (SELECT 1 FROM reconcile_proposal p WHERE p.id = NEW.proposal_id AND p.proposer_id = NEW.approver_id)) THEN RAISE 'Nobody approves their own proposal.' USING ERRCODE = '23000'; END IF; RETURN NEW; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_attempt_guard_delete()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (EXISTS (SELECT 1 FROM reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id WHERE s.id = OLD.stage_id AND o.purged_at IS NOT NULL)) THEN RAISE 'A marker goes only when its operation is purged.' USING ERRCODE = '23000'; END IF; RETURN OLD; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_attempt_guard_update()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (FALSE) THEN RAISE 'A send marker cannot be changed.' USING ERRCODE = '23000'; END IF; RETURN NEW; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_auditentry_guard_delete()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (FALSE) THEN RAISE 'The audit trail cannot be deleted.' USING ERRCODE = '23000'; END IF; RETURN OLD; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_auditentry_guard_update()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT ((NEW.actor <> OLD.actor OR NEW.target <> OLD.target) AND (NEW.actor = OLD.actor OR NEW.actor IN (SELECT target FROM reconcile_upkeepentry WHERE action = 'user_erased')) AND (NEW.target = OLD.target OR NEW.target IN (SELECT target FROM reconcile_upkeepentry WHERE action = 'user_erased')) AND NEW.id = OLD.id AND NEW.at = OLD.at AND NEW.action = OLD.action AND NEW.actor_pk = OLD.actor_pk AND NEW.details = OLD.details AND ((NEW.tenant IS NULL AND OLD.tenant IS NULL) OR coalesce(NEW.tenant = OLD.tenant, FALSE)) AND ((NEW.operation_id IS NULL AND OLD.operation_id IS NULL) OR coalesce(NEW.operation_id = OLD.operation_id, FALSE)) AND ((NEW.case_id IS NULL AND OLD.case_id IS NULL) OR coalesce(NEW.case_id = OLD.case_id, FALSE)) AND ((NEW.incident_id IS NULL AND OLD.incident_id IS NULL) OR coalesce(NEW.incident_id = OLD.incident_id, FALSE)) AND ((NEW.proposal_id IS NULL AND OLD.proposal_id IS NULL) OR coalesce(NEW.proposal_id = OLD.proposal_id, FALSE))) THEN RAISE 'The audit trail cannot be changed.' USING ERRCODE = '23000'; END IF; RETURN NEW; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_evidence_guard_delete()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (EXISTS (SELECT 1 FROM reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id WHERE s.id = OLD.stage_id AND o.purged_at IS NOT NULL)) THEN RAISE 'Evidence goes only when its operation is purged.' USING ERRCODE = '23000'; END IF; RETURN OLD; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_evidence_guard_update()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT ((EXISTS (SELECT 1 FROM reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id WHERE s.id = OLD.stage_id AND o.erased_at IS NOT NULL) AND NEW.reason = '' AND NEW.details = '{}' AND NEW.id = OLD.id AND NEW.stage_id = OLD.stage_id AND NEW.at = OLD.at AND NEW.source = OLD.source AND NEW.kind = OLD.kind AND NEW.attempt = OLD.attempt AND NEW.reference = OLD.reference AND NEW.actor = OLD.actor AND NEW.state_before = OLD.state_before AND NEW.state_after = OLD.state_after) OR (NEW.actor IN (SELECT target FROM reconcile_upkeepentry WHERE action = 'user_erased') AND NEW.id = OLD.id AND NEW.stage_id = OLD.stage_id AND NEW.at = OLD.at AND NEW.source = OLD.source AND NEW.kind = OLD.kind AND NEW.attempt = OLD.attempt AND NEW.reference = OLD.reference AND NEW.state_before = OLD.state_before AND NEW.state_after = OLD.state_after AND NEW.reason = OLD.reason AND NEW.details = OLD.details AND NEW.provider_ref = OLD.provider_ref)) THEN RAISE 'Evidence cannot be changed, only have its content erased.' USING ERRCODE = '23000'; END IF; RETURN NEW; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_item_guard_insert()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (EXISTS (SELECT 1 FROM reconcile_proposal p WHERE p.id = NEW.proposal_id AND p.state = 'draft')) THEN RAISE 'A proposal cannot grow once it is submitted.' USING ERRCODE = '23000'; END IF; RETURN NEW; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_item_guard_update()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (NEW.proposal_id = OLD.proposal_id AND (NEW.stage_id IS NULL OR NEW.stage_id = OLD.stage_id) AND (OLD.ended_at IS NULL OR NEW.status = OLD.status)) THEN RAISE 'A stage cannot be moved into a proposal, or put back.' USING ERRCODE = '23000'; END IF; RETURN NEW; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_operation_guard_delete()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (FALSE) THEN RAISE 'An operation is never deleted: its identity must go on refusing its key.' USING ERRCODE = '23000'; END IF; RETURN OLD; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_stage_guard_delete()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (EXISTS (SELECT 1 FROM reconcile_operation o WHERE o.id = OLD.operation_id AND o.purged_at IS NOT NULL)) THEN RAISE 'A stage goes only when its operation is purged.' USING ERRCODE = '23000'; END IF; RETURN OLD; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_upkeepentry_guard_delete()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (FALSE) THEN RAISE 'The record of upkeep cannot be changed.' USING ERRCODE = '23000'; END IF; RETURN OLD; END $function$;
CREATE OR REPLACE FUNCTION public.reconcile_upkeepentry_guard_update()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$ BEGIN IF NOT (FALSE) THEN RAISE 'The record of upkeep cannot be changed.' USING ERRCODE = '23000'; END IF; RETURN NEW; END $function$;
CREATE TRIGGER operations_ledgerentry_guard_delete BEFORE DELETE ON public.operations_ledgerentry FOR EACH ROW EXECUTE FUNCTION operations_ledgerentry_guard_delete();
CREATE TRIGGER operations_ledgerentry_guard_update BEFORE UPDATE ON public.operations_ledgerentry FOR EACH ROW EXECUTE FUNCTION operations_ledgerentry_guard_update();
CREATE TRIGGER reconcile_approval_guard_insert BEFORE INSERT ON public.reconcile_approval FOR EACH ROW EXECUTE FUNCTION reconcile_approval_guard_insert();
CREATE TRIGGER reconcile_approval_guard_update BEFORE UPDATE ON public.reconcile_approval FOR EACH ROW EXECUTE FUNCTION reconcile_approval_guard_update();
CREATE TRIGGER reconcile_attempt_guard_delete BEFORE DELETE ON public.reconcile_attempt FOR EACH ROW EXECUTE FUNCTION reconcile_attempt_guard_delete();
CREATE TRIGGER reconcile_attempt_guard_update BEFORE UPDATE ON public.reconcile_attempt FOR EACH ROW EXECUTE FUNCTION reconcile_attempt_guard_update();
CREATE TRIGGER reconcile_auditentry_guard_delete BEFORE DELETE ON public.reconcile_auditentry FOR EACH ROW EXECUTE FUNCTION reconcile_auditentry_guard_delete();
CREATE TRIGGER reconcile_auditentry_guard_update BEFORE UPDATE ON public.reconcile_auditentry FOR EACH ROW EXECUTE FUNCTION reconcile_auditentry_guard_update();
CREATE TRIGGER reconcile_evidence_guard_delete BEFORE DELETE ON public.reconcile_evidence FOR EACH ROW EXECUTE FUNCTION reconcile_evidence_guard_delete();
CREATE TRIGGER reconcile_evidence_guard_update BEFORE UPDATE ON public.reconcile_evidence FOR EACH ROW EXECUTE FUNCTION reconcile_evidence_guard_update();
CREATE TRIGGER reconcile_item_guard_insert BEFORE INSERT ON public.reconcile_item FOR EACH ROW EXECUTE FUNCTION reconcile_item_guard_insert();
CREATE TRIGGER reconcile_item_guard_update BEFORE UPDATE ON public.reconcile_item FOR EACH ROW EXECUTE FUNCTION reconcile_item_guard_update();
CREATE TRIGGER reconcile_operation_guard_delete BEFORE DELETE ON public.reconcile_operation FOR EACH ROW EXECUTE FUNCTION reconcile_operation_guard_delete();
CREATE TRIGGER reconcile_stage_guard_delete BEFORE DELETE ON public.reconcile_stage FOR EACH ROW EXECUTE FUNCTION reconcile_stage_guard_delete();
CREATE TRIGGER reconcile_upkeepentry_guard_delete BEFORE DELETE ON public.reconcile_upkeepentry FOR EACH ROW EXECUTE FUNCTION reconcile_upkeepentry_guard_delete();
CREATE TRIGGER reconcile_upkeepentry_guard_update BEFORE UPDATE ON public.reconcile_upkeepentry FOR EACH ROW EXECUTE FUNCTION reconcile_upkeepentry_guard_update();
COMMIT;
